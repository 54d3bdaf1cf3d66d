//! Arguments that are refused, and what cannot be had.

use crate::{ended, graphloop, has, run};

#[test]
fn help_and_version_succeed() {
    has(&run("--help", 0).out, &["jacobi", "bench", "doctor", "--backend", "--profile", "--json"]);
    has(&run("bench --help", 0).out, &["--case", "chain-3", "--lowering", "switched"]);
    assert_eq!(run("--version", 0).out, concat!("graphloop ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn bad_arguments_exit_with_2_and_name_the_fault() {
    for (line, words) in [
        ("", &["Usage"][..]),
        ("solve", &["solve"]),
        ("jacobi --fast", &["--fast"]),
        ("jacobi --size 0", &["--size"]),
        ("jacobi --size many", &["--size", "many"]),
        ("jacobi --size 99999999999999999999", &["--size"]),
        ("jacobi --backend metal", &["metal", "auto, cuda, hip, cpu"]),
        ("jacobi --lowering fast", &["fast", "auto, native, guarded, switched, host"]),
        ("jacobi --profile cuda-11", &["cuda-11", "cuda-12.2, cuda-12.4, cuda-12.8, hip"]),
        ("jacobi --backend cuda --profile hip", &["--profile is for the cpu backend"]),
        ("--profile hip doctor --backend hip", &["--profile is for the cpu backend"]),
        ("bench --case chain-4", &["chain-4", "chain-3"]),
        ("bench --case chain-3 --sweep", &["--case", "--sweep"]),
        ("bench --scaling --chart x.svg", &["--scaling", "--chart"]),
    ] {
        let printed = run(line, 2);
        has(&printed.err, words);
        assert_eq!(printed.out, "", "{line}");
    }
}

#[test]
fn backend_that_cannot_be_had_is_never_replaced() {
    for command in ["jacobi --size 64", "bench --case chain-3"] {
        for (backend, variable) in
            [("cuda", "GRAPHLOOP_CUDA_LIBRARY"), ("hip", "GRAPHLOOP_HIP_LIBRARY")]
        {
            let printed = run(&format!("{command} --backend {backend} --json"), 1);
            has(&printed.err, &["error: ", "no-such-driver.so", variable]);
            assert_eq!(printed.out, "");
        }
    }
}

#[test]
fn lowering_that_cannot_be_had_is_never_replaced() {
    for (line, cause) in [
        ("jacobi --size 64 --profile cuda-12.2 --lowering native", "conditional nodes"),
        ("jacobi --size 64 --profile hip --lowering switched", "conditional nodes"),
        ("bench --case chain-3 --profile hip --lowering native", "conditional nodes"),
        ("bench --case opaque-3 --lowering guarded", "not guardable"),
        ("doctor --profile hip --lowering native", "conditional nodes"),
    ] {
        has(&run(line, 1).err, &["error: ", line.rsplit(' ').next().unwrap(), cause]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn size_beyond_the_hosts_memory_is_an_error() {
    // The limit stands in for the machine's, which a system that overcommits would not enforce.
    let script = r#"ulimit -v 2000000 && exec "$0" jacobi --backend cpu --size 1000000000"#;
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", script, env!("CARGO_BIN_EXE_graphloop")]).output().unwrap();
    has(&ended(output, 1).err, &["--size 1000000000", "host memory"]);
}

#[test]
#[cfg(target_os = "linux")]
fn result_that_cannot_be_written_is_an_error() {
    let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    has(&ended(graphloop("doctor").stdout(full).output().unwrap(), 1).err, &["cannot write"]);
}

#[test]
fn reader_that_has_gone_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(ended(graphloop("doctor").stdout(writer).output().unwrap(), 0).err, "");
}
