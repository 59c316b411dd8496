//! A folder's random identity, by which gateways tell that they share it under any path.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use rustix::fs::{Mode, OFlags};

/// Files that Resurgo keeps among other people's start with this.
pub(super) const OWN_PREFIX: &str = ".resurgo-";
pub(super) const FILE: &str = ".resurgo-id";

/// Reads the identity of `folder`, and makes one if it has none.
pub(super) fn of(folder: &Path) -> io::Result<String> {
    of_or(folder, format!("{:032x}", rand::random::<u128>()))
}

/// Reads the identity of `folder`, and gives it `id` if it has none.
pub(super) fn of_or(folder: &Path, id: String) -> io::Result<String> {
    let path = folder.join(FILE);
    if let Ok(Some(id)) = open(&path, OFlags::RDONLY).and_then(|file| read(&file)) {
        return Ok(id);
    }
    let mut file = open(&path, OFlags::RDWR | OFlags::CREATE)?;
    file.lock()?;
    if let Some(id) = read(&file)? {
        return Ok(id);
    }
    file.write_all(id.as_bytes())?;
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(id)
}

/// A command may have put a link or a pipe in the file's place.
fn open(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn read(file: &File) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    file.take(64).read_to_end(&mut bytes)?;
    Ok((!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, thread};

    use super::*;

    #[test]
    fn racing_first_users_agree_and_other_folders_differ() {
        let (folder, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let ids: HashSet<_> = thread::scope(|scope| {
            let racers = [(); 8].map(|()| scope.spawn(|| of(folder.path()).unwrap()));
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(ids.len(), 1);
        assert!(!ids.contains(&of(other.path()).unwrap()));
    }
}
