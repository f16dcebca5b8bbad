//! Decides whether other users can reach a key file.
//!
//! Kubernetes gives a volume's files to the pod's `fsGroup` at every mount, and adds read and write
//! for that group. A key that was made with mode 0600 comes back as 0660, and one from a Secret has
//! 0440. That exposes nothing, since the gateway is the group's only member. On a shared machine the
//! same mode may open the key to all of `staff`. So a group's access is accepted only if the group is
//! this process's, and no other account is in it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

const ROOT: u32 = 0;
/// The sources of groups in `nsswitch.conf` that are not a directory service.
const LOCAL_SOURCES: [&str; 3] = ["files", "compat", "systemd"];

pub fn check(path: &Path) -> io::Result<()> {
    let file = fs::metadata(path)?;
    let exposure = if file.mode() & 0o007 != 0 {
        Some("other users can read this key".to_owned())
    } else if file.mode() & 0o070 == 0 {
        None
    } else if has_access_list(path) {
        Some("an access control list opens this key to others".to_owned())
    } else {
        Accounts::read().exposure(file.uid(), file.gid())
    };
    exposure.map_or(Ok(()), |exposure| {
        Err(io::Error::other(format!(
            "{exposure}; run `chmod 600` on it, or mount it with mode 0440 under the pod's `fsGroup`"
        )))
    })
}

/// With such a list, the group's bits are the most that any of its entries allows.
fn has_access_list(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok()
}

/// The texts of the system's files. One that is missing counts as empty.
struct Accounts {
    process_status: String,
    passwd: String,
    group: String,
    nsswitch: String,
}

impl Accounts {
    fn read() -> Self {
        let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self {
            process_status: text("/proc/self/status"),
            passwd: text("/etc/passwd"),
            group: text("/etc/group"),
            nsswitch: text("/etc/nsswitch.conf"),
        }
    }

    /// Who else a file of this owner and group is open to, as part of a message.
    fn exposure(&self, owner: u32, gid: u32) -> Option<String> {
        let own_ids = |key| words_after(&self.process_status, key).filter_map(|id| id.parse().ok());
        if !own_ids("Gid:")
            .chain(own_ids("Groups:"))
            .any(|id| id == gid)
        {
            return Some(format!(
                "the group {gid}, which is not this process's, can read this key"
            ));
        }
        let trusted: Vec<u32> = own_ids("Uid:").chain([ROOT, owner]).collect();
        let users = || entries(&self.passwd);
        let is_trusted =
            |name: &str| users().any(|(user, uid, _)| user == name && trusted.contains(&uid));
        let listed: Vec<_> = entries(&self.group)
            .filter(|(_, id, _)| *id == gid)
            .collect();
        let by_primary_group = users()
            .filter(|(_, _, primary)| primary.parse() == Ok(gid))
            .map(|(name, _, _)| name);
        let mut members = (listed.iter().flat_map(|(_, _, names)| names.split(',')))
            .chain(by_primary_group)
            .filter(|name| !name.is_empty());
        if let Some(other) = members.find(|name| !is_trusted(name)) {
            return Some(format!(
                "the user {other} can read this key, through the group {gid}"
            ));
        }
        let has_directory = words_after(&self.nsswitch, "group:")
            .any(|source| !source.starts_with('[') && !LOCAL_SOURCES.contains(&source));
        (listed.is_empty() && has_directory).then(|| {
            format!("the group {gid}, whose members are not known here, can read this key")
        })
    }
}

fn words_after<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = text.lines().filter_map(move |line| line.strip_prefix(key));
    lines.flat_map(|rest| rest.split('#').next().unwrap_or(rest).split_whitespace())
}

/// The name, the id and the fourth field: a user's primary group, or a group's members.
fn entries(text: &str) -> impl Iterator<Item = (&str, u32, &str)> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?, fields.next()?))
    })
}

#[cfg(test)]
mod tests {
    use super::Accounts;

    fn exposure(gid: u32, group_sources: &str) -> String {
        let accounts = Accounts {
            process_status: "Uid:\t10\t10\t10\t10\nGid:\t10\t10\t10\t10\nGroups:\t20 30 40 2000 \n"
                .to_owned(),
            passwd: "root:x:0:0::/:/bin/sh\nlango:x:10:10::/:/bin/sh\nann:x:11:30::/:/bin/sh\n"
                .to_owned(),
            group: "lango:x:10:\nstaff:x:20:lango,ann\nusers:x:30:\nops:x:40:root,lango\n"
                .to_owned(),
            nsswitch: format!("passwd: files\ngroup: {group_sources}\n"),
        };
        accounts.exposure(10, gid).unwrap_or_default()
    }

    #[test]
    fn a_group_that_holds_only_the_gateway_exposes_nothing() {
        for gid in [10, 40, 2000] {
            assert_eq!(exposure(gid, "files [SUCCESS=merge] systemd # ldap"), "");
        }
        assert_eq!(exposure(10, "files sss"), "");
    }

    #[test]
    fn a_group_that_has_or_may_have_another_member_is_an_exposure() {
        assert!(exposure(20, "files").contains("the user ann"));
        assert!(exposure(30, "files").contains("the user ann"));
        assert!(exposure(3000, "files").contains("not this process's"));
        assert!(exposure(2000, "files sss").contains("not known here"));
    }
}
