//! Builds the last release's C and C++ programs, and runs them on today's library.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::compat::pass_on_mock;
use super::compat_toolkits::CUDA_12_2;
use super::programs::EXAMPLE_PRINTS;
use super::{CRATE, Installed, KERNELS, WARNINGS, succeeds};
use crate::workspace::command;

const HEADER: &str = "include/graphloop/graphloop.h";

pub fn trials(new: &Arc<Installed>, release: &Path) -> Result<Vec<Trial>> {
    drop_private_case(&release.join(CRATE).join("tests/compat/cases/limits.cpp"))?;
    // What a program has that was built then, and finds today's library at run time.
    let prefix = new.prefix.with_file_name("release");
    fs::create_dir(&prefix)?;
    symlink(release.join(CRATE).join("include"), prefix.join("include"))?;
    symlink(new.prefix.join("lib"), prefix.join("lib"))?;
    let old = Arc::new(Installed { prefix, tools: new.tools.clone() });

    let earlier = old.clone();
    let mut trials =
        vec![new.trial("graphloop.h keeps its declarations", &[], move |c, to| {
            declares(c, &earlier, to)
        })];
    for (c, headers) in [(&old, "its own headers"), (new, "today's headers")] {
        let mut add = |what, test: fn(&Installed, &Path, &Path) -> Result<()>| {
            let release = release.to_owned();
            let name = format!("the release's {what} pass, built against {headers}");
            trials.push(c.trial(name, &[], move |c, to| test(c, &release, to)));
        };
        add("examples", examples);
        add("tests of control flow", control_flow);
        add("cases of cuda_compat.h", |c, release, to| {
            pass_on_mock(c, &CUDA_12_2, &release.join(CRATE).join("tests/compat"), to)
        });
    }
    Ok(trials)
}

/// The table of calls lies between the header and the library, and its size is not promised.
fn drop_private_case(file: &Path) -> Result<()> {
    let text = fs::read_to_string(file)?;
    let Some((before, case)) = text.split_once("CASE(table_of_calls_") else { return Ok(()) };
    Ok(fs::write(file, [before, case.split_once("\n}\n").unwrap_or_default().1].concat())?)
}

/// C allows a type, a function or a macro to be declared twice only if both say the same. A struct's
/// fields cannot be, so their text is compared.
fn declares(new: &Installed, old: &Installed, folder: &Path) -> Result<()> {
    let code = |c: &Installed| -> Result<String> {
        let header = fs::read_to_string(c.prefix.join(HEADER))?;
        Ok(header
            .split_inclusive('\n')
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect())
    };
    let (today, then) = (code(new)?, code(old)?);
    let mut rest = then.clone();
    for (at, _) in then.match_indices("typedef struct") {
        let Some((head, after)) = then[at..].split_once(" {").filter(|it| !it.0.contains(';'))
        else {
            continue;
        };
        let whole = format!("{head} {{{}}}", after.split('}').next().unwrap_or_default());
        ensure!(today.contains(&whole), "this has changed: {whole}");
        rest = rest.replace(&whole, head);
    }
    let mut cc = new.compiler("cc", &format!("-std=c11 -fsyntax-only {WARNINGS}"), folder);
    cc.arg("-include").arg(new.prefix.join(HEADER));
    fs::write(folder.join("both.c"), rest.replace("#pragma once", ""))?;
    succeeds(cc.arg("both.c"))?;

    let names = |code: &str| -> Vec<String> {
        let words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.filter(|word| word.to_lowercase().starts_with("graphloop_")).map(Into::into).collect()
    };
    let (kept, mut gone) = (names(&today), names(&then));
    gone.retain(|name| !kept.contains(name));
    ensure!(gone.is_empty(), "these are gone: {gone:?}");
    Ok(())
}

/// Compiles sources of the release's C crate, and links them.
fn build(c: &Installed, release: &Path, sources: &[&str], folder: &Path) -> Result<PathBuf> {
    let mut linker = c.compiler("c++", "-pthread -o program", folder);
    for (index, source) in sources.iter().enumerate() {
        let (compiler, standard) =
            if source.ends_with(".c") { ("cc", "c11") } else { ("c++", "c++17") };
        let flags = format!("-std={standard} -c -o {index}.o");
        succeeds(c.compiler(compiler, &flags, folder).arg(release.join(CRATE).join(source)))?;
        linker.arg(format!("{index}.o"));
    }
    succeeds(linker.arg("-L").arg(c.prefix.join("lib")).arg("-lgraphloop"))?;
    Ok(folder.join("program"))
}

fn examples(c: &Installed, release: &Path, folder: &Path) -> Result<()> {
    for source in ["examples/loop.c", "examples/loop.cpp"] {
        let printed = c.output_of(&mut command(build(c, release, &[source], folder)?))?;
        ensure!(printed == EXAMPLE_PRINTS, "{source} printed {printed:?}");
    }
    Ok(())
}

/// The suite's other files hold messages to their words, and one test counts the launches that
/// tuning takes. Neither is promised.
fn control_flow(c: &Installed, release: &Path, folder: &Path) -> Result<()> {
    let sources = ["harness.c", "flow.c", "lambdas.cpp", "reusable.cpp"];
    let sources = sources.map(|name| format!("tests/suite/{name}"));
    let suite = build(c, release, &sources.each_ref().map(String::as_str), folder)?;
    let read = |source: &String| fs::read_to_string(release.join(CRATE).join(source));
    let text = sources.iter().map(read).collect::<Result<String, _>>()?;
    let names = text.lines().map(|line| line.trim_start_matches("CPP_"));
    let names = names.filter_map(|line| line.strip_prefix("TEST(")?.split([',', ')']).next());
    let names: Vec<_> = names.filter(|name| !name.starts_with("tuning_")).collect();
    ensure!(!names.is_empty(), "no test was found in {sources:?}");
    names.into_iter().try_for_each(|name| {
        let mut test = command("timeout");
        c.output_of(test.arg("120").arg(&suite).arg("cpu").arg(release.join(KERNELS)).arg(name))
            .map(drop)
    })
}
