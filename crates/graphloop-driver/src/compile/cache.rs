//! Compiled code on disk: for this user alone, bounded, and safe between processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MOST_BYTES: u64 = 256 << 20;

/// What `make` gave for this key before, or else what it gives now. The key holds all the source.
pub fn cached<E>(key: &str, make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let of_user =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    match variable("GRAPHLOOP_CACHE_DIR").or_else(|| Some(of_user()?.join("graphloop"))) {
        Some(top) if !includes_own_file(key) => {
            Cache { folder: top.join("kernels"), most_bytes: MOST_BYTES }.get(key, make)
        }
        _ => make(),
    }
}

/// Such a file may change while the key stays the same.
fn includes_own_file(source: &str) -> bool {
    let directives = source.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    let mut included = directives.filter_map(|line| line.trim_start().strip_prefix("include"));
    included.any(|name| !name.trim_start().starts_with('<') || name.contains("</"))
}

/// An entry is a checksum, its key, and its content.
struct Cache {
    folder: PathBuf,
    most_bytes: u64,
}

impl Cache {
    fn get<E>(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
        if self.open().is_err() {
            return make();
        }
        let key = format!("{} {key}", key.len()).into_bytes();
        let path = self.folder.join(format!("{:016x}", hash(&key)));
        if let Some(content) = read(&path, &key) {
            _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(content);
        }
        let content = make()?;
        _ = self.write(&path, &[key.as_slice(), &content].concat()).and_then(|()| self.evict());
        Ok(content)
    }

    /// Fails unless the folder is there, and nobody else can write to it.
    #[cfg(unix)]
    fn open(&self) -> io::Result<()> {
        use std::os::unix::fs::{DirBuilderExt, MetadataExt};
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // SAFETY: the call has no preconditions.
        let (found, user) = (fs::metadata(&self.folder)?, unsafe { libc::getuid() });
        let is_own = found.uid() == user && found.mode() & 0o022 == 0;
        if is_own { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    #[cfg(not(unix))]
    fn open(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)
    }

    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&hash(entry).to_le_bytes())?;
        file.write_all(entry)?;
        Ok(file.persist(path).map(drop)?)
    }

    /// Removes the least recently used entries that are past the limit.
    fn evict(&self) -> io::Result<()> {
        let described = |entry: io::Result<fs::DirEntry>| {
            let (path, found) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).ok()?;
            Some((found.modified().ok()?, found.len(), path))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.filter_map(described).collect();
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > self.most_bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn read(path: &Path, key: &[u8]) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (checksum, entry) = file.split_first_chunk()?;
    entry.strip_prefix(key).filter(|_| hash(entry).to_le_bytes() == *checksum).map(Vec::from)
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn empty() -> (Cache, tempfile::TempDir) {
        let top = tempfile::tempdir().unwrap();
        (Cache { folder: top.path().join("kernels"), most_bytes: 2500 }, top)
    }

    fn get(cache: &Cache, key: &str, made: &[u8]) -> Vec<u8> {
        cache.get(key, || Ok::<_, ()>(made.into())).unwrap()
    }

    fn newest(cache: &Cache) -> PathBuf {
        let paths = fs::read_dir(&cache.folder).unwrap().map(|entry| entry.unwrap().path());
        paths.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_kept_and_a_damaged_one_is_ignored() {
        let (cache, _top) = empty();
        assert_eq!([b"one", b"two"].map(|made| get(&cache, "key", made)), [b"one"; 2]);
        let entry = fs::read(newest(&cache)).unwrap();
        fs::write(newest(&cache), &entry[..entry.len() - 1]).unwrap();
        assert_eq!([b"two", b"one"].map(|made| get(&cache, "key", made)), [b"two"; 2]);
    }

    #[test]
    fn the_least_recently_used_entry_is_dropped() {
        let (cache, _top) = empty();
        for (age, key) in [(1, "a"), (2, "b")] {
            get(&cache, key, &[0; 1000]);
            let then = SystemTime::UNIX_EPOCH + Duration::from_secs(age);
            File::open(newest(&cache)).unwrap().set_modified(then).unwrap();
        }
        get(&cache, "a", &[]);
        get(&cache, "c", &[0; 1000]);
        assert_eq!(["a", "b", "c"].map(|key| get(&cache, key, &[]).len()), [1000, 0, 1000]);
    }

    #[test]
    fn a_folder_that_others_can_write_is_not_trusted() {
        let (cache, _top) = empty();
        get(&cache, "key", b"one");
        fs::set_permissions(&cache.folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(get(&cache, "key", b"two"), b"two");
    }

    #[test]
    fn only_system_headers_count_as_unchanging() {
        let lines = ["#include <math.h>", " # include \"own.h\"", "#include </src/own.h>"];
        assert_eq!(lines.map(includes_own_file), [false, true, true]);
    }
}
