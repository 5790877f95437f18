//! Each connection is an open file, and the usual soft limit on those is a mere 1,024.

/// Takes all that the hard limit allows. Where that fails, the limit stays as it was.
pub(crate) fn raise_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let maximum = getrlimit(Resource::Nofile).maximum;
        // macOS says that there is no hard limit, and refuses more than this.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
    }
}
