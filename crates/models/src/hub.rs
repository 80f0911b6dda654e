//! Downloads from the Hugging Face hub, into the cache that its other clients use.
//!
//! `hf-hub` lays out the cache. Its own clients are left out: that of 1.0 depends on over 200 crates,
//! and that of 0.5 ignores the system's certificates and keeps a download that was cut short.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fmt};

use hf_hub::{Cache, CacheRepo, Repo};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use crate::Error;
use crate::pretrained::is_word;

const TO_CONNECT: Duration = Duration::from_secs(20);
/// A mirror may fetch a whole file before it answers.
const TO_ANSWER: Duration = Duration::from_secs(300);
/// In bytes a second. A slower download is given up.
const SLOWEST: u64 = 50_000;
const MAX_REDIRECTS: usize = 5;

/// A server with models, and the folder that keeps what was fetched from it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hub {
    /// Such as `https://huggingface.co`.
    pub endpoint: String,
    /// It holds a folder such as `models--distilbert--distilgpt2` for each model.
    pub cache: PathBuf,
    /// Whether to read only the cache.
    pub is_offline: bool,
    /// For private and gated models. It is sent only to the endpoint's host.
    pub token: Option<String>,
}

impl Hub {
    /// Online, and with no token.
    pub fn new(endpoint: &str, cache: impl Into<PathBuf>) -> Self {
        Self { endpoint: endpoint.to_owned(), cache: cache.into(), is_offline: false, token: None }
    }

    /// As `huggingface_hub` reads `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE` and
    /// `HF_TOKEN`.
    pub fn from_env() -> Self {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let is_on = |name| {
            set(name).is_some_and(|v| ["1", "on", "yes", "true"].contains(&&*v.to_lowercase()))
        };
        let user = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
        let caches = set("XDG_CACHE_HOME").map_or_else(user, PathBuf::from);
        let own = set("HF_HOME").map_or(caches.join("huggingface"), PathBuf::from).join("hub");
        let cache = set("HF_HUB_CACHE").or_else(|| set("HUGGINGFACE_HUB_CACHE"));
        let token = || set("HF_TOKEN").or_else(|| Cache::new(own.clone()).token());
        Self {
            endpoint: set("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned()),
            is_offline: is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
            token: if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token() },
            cache: cache.map_or(own, PathBuf::from),
        }
    }
}

/// Without the token.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hub({}, {})", self.endpoint, self.cache.display())
    }
}

/// One model on a hub. All its files come from one commit.
#[derive(Debug)]
pub(crate) struct Repository {
    hub: Hub,
    name: String,
    cache: CacheRepo,
    folder: PathBuf,
    /// What `main` was at the first answer.
    commit: OnceLock<String>,
    agent: ureq::Agent,
}

/// What the server says of a file.
struct Remote {
    url: String,
    commit: String,
    /// Names the contents. For a large file it is their SHA-256 digest.
    etag: String,
    size: Option<u64>,
}

impl Repository {
    pub fn new(hub: Hub, name: &str) -> Result<Self, Error> {
        if name.split('/').count() > 2 || !name.split('/').all(is_word) {
            return Err(Error::invalid(name, "it is no folder, and no name like `owner/model`"));
        }
        let repo = Repo::model(name.to_owned());
        let folder = hub.cache.join(repo.folder_name());
        let cache = Cache::new(hub.cache.clone()).repo(repo);
        Ok(Self { hub, name: name.into(), cache, folder, commit: OnceLock::new(), agent: agent() })
    }

    /// Why there is no such file.
    pub fn lacks(&self, what: &str) -> String {
        match (self.hub.is_offline, self.commit.get()) {
            (true, _) => {
                format!("no {what} of it is in the hub's cache, and HF_HUB_OFFLINE is set")
            }
            (false, Some(_)) => format!("it has no {what}"),
            (false, None) => {
                format!("it is no folder, and the hub has no such model with a {what}")
            }
        }
    }

    pub fn find(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        if self.hub.is_offline {
            return Ok(self.cache.get(file));
        }
        let Some(commit) = self.commit.get() else { return self.find_first(file) };
        let path = self.cache.pointer_path(commit).join(file);
        let absence = self.folder.join(".no_exist").join(commit).join(file);
        if path.exists() || absence.exists() {
            return Ok(path.exists().then_some(path));
        }
        let Some(remote) = self.ask(commit, file)? else {
            // The note only saves a request.
            let _ = make_parent(&absence).and_then(|()| fs::write(&absence, ""));
            return Ok(None);
        };
        self.fetch(&remote, commit, file).map(Some)
    }

    /// Also settles the commit. If the server cannot be reached, the cached one serves.
    fn find_first(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        let cached = fs::read_to_string(self.folder.join("refs/main")).ok();
        match self.ask("main", file) {
            Ok(None) => Ok(None),
            Ok(Some(remote)) => {
                let commit = self.commit.get_or_init(|| remote.commit.clone());
                let path = self.fetch(&remote, commit, file)?;
                if cached.as_ref() != Some(commit) {
                    self.cache.create_ref(commit).map_err(Error::file(&self.folder))?;
                }
                Ok(Some(path))
            }
            Err(error) => {
                let (commit, path) = cached.zip(self.cache.get(file)).ok_or(error)?;
                self.commit.get_or_init(|| commit);
                Ok(Some(path))
            }
        }
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match &self.hub.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn ask(&self, revision: &str, file: &str) -> Result<Option<Remote>, Error> {
        let endpoint = self.hub.endpoint.trim_end_matches('/');
        let host: Vec<_> = endpoint.split('/').take(3).collect();
        let mut url = format!("{endpoint}/{}/resolve/{revision}/{file}", self.name);
        for _ in 0..MAX_REDIRECTS {
            // A redirect to the storage of large files says what is needed, and that storage does not.
            let request = self.agent.head(&url).config().max_redirects(0).build();
            let answer = match self.authorized(request).call() {
                Err(ureq::Error::StatusCode(404)) => return Ok(None),
                Err(ureq::Error::StatusCode(status @ (401 | 403))) => {
                    let why = "the model does not exist, or needs a token in HF_TOKEN";
                    return Err(failure(&url, format!("http status {status}: {why}")));
                }
                answer => answer.map_err(|error| failure(&url, error))?,
            };
            let header = |name| answer.headers().get(name).and_then(|value| value.to_str().ok());
            let own = |name| header(name).filter(|_| answer.status().is_success());
            let etag = header("x-linked-etag").or(own("etag"));
            let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
            let size = header("x-linked-size").or(own("content-length"));
            match (header("x-repo-commit"), etag, header("location")) {
                (Some(commit), Some(etag), _) if is_word(commit) && is_word(etag) => {
                    let size = size.and_then(|size| size.parse().ok());
                    return Ok(Some(Remote {
                        url,
                        commit: commit.into(),
                        etag: etag.into(),
                        size,
                    }));
                }
                // As for a model that was renamed.
                (.., Some(path)) if path.starts_with('/') => url = host.join("/") + path,
                _ => break,
            }
        }
        Err(failure(&url, "the answer names no commit and ETag, so the server is no hub"))
    }

    fn fetch(&self, remote: &Remote, commit: &str, file: &str) -> Result<PathBuf, Error> {
        let path = self.cache.pointer_path(commit).join(file);
        if path.exists() {
            return Ok(path);
        }
        let blob = self.folder.join("blobs").join(&remote.etag);
        if !blob.exists() {
            self.download(remote, &blob, file)?;
        }
        let up = "../".repeat(2 + file.matches('/').count());
        let relative = Path::new(&up).join("blobs").join(&remote.etag);
        match make_parent(&path).and_then(|()| link(&blob, &relative, &path)) {
            // Another process may have been faster, or the link have outlived its blob.
            Err(error) if !path.exists() => Err(Error::file(&path)(error)),
            _ => Ok(path),
        }
    }

    /// The draft has one name, so that the next try takes over that of a process that was killed.
    fn download(&self, remote: &Remote, blob: &Path, file: &str) -> Result<(), Error> {
        let path = blob.with_file_name(format!("{}.gradwright.incomplete", remote.etag));
        let open = || File::options().create(true).write(true).truncate(false).open(&path);
        let mut draft = make_parent(&path).and_then(|()| open()).map_err(Error::file(&path))?;
        // Without locks, two processes write the same bytes to the same places.
        let _ = draft.lock();
        if blob.exists() {
            return Ok(());
        }
        let bar = ProgressBar::new(remote.size.unwrap_or(0)).with_message(file.to_owned());
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta}");
        bar.set_style(style.expect("the template is valid"));
        let length = self.copy(remote, &mut bar.wrap_write(&mut draft));
        let length = length.inspect_err(|_| drop(draft.set_len(0)))?;
        let keep = || draft.set_len(length).and(draft.sync_all());
        keep().and_then(|()| fs::rename(&path, blob)).map_err(Error::file(blob))
    }

    /// Returns the length, which it has checked along with the digest.
    fn copy(
        &self,
        Remote { url, etag, size, .. }: &Remote,
        to: &mut impl Write,
    ) -> Result<u64, Error> {
        let patience = TO_ANSWER + Duration::from_secs(size.unwrap_or(1 << 32) / SLOWEST);
        let request = self.agent.get(url).config().timeout_recv_body(Some(patience)).build();
        let answer = self.authorized(request).call().map_err(|error| failure(url, error))?;
        let mut body = answer.into_body().into_reader();
        let (mut hasher, mut block, mut length) = (Sha256::new(), vec![0; 1 << 16], 0);
        while let read @ 1.. = body.read(&mut block).map_err(|error| failure(url, error))? {
            to.write_all(&block[..read]).map_err(Error::file(&self.folder))?;
            hasher.update(&block[..read]);
            length += read as u64;
        }
        if let Some(size) = size.filter(|&size| size != length) {
            return Err(failure(url, format!("{length} bytes came, and not {size}")));
        }
        let digest: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        if etag.len() == digest.len() && !digest.eq_ignore_ascii_case(etag) {
            return Err(failure(url, format!("its SHA-256 digest is {digest}, and not {etag}")));
        }
        Ok(length)
    }
}

fn failure(url: &str, reason: impl Display) -> Error {
    Error::Download { url: url.to_owned(), reason: reason.to_string() }
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(unix)]
fn link(blob: &Path, relative: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(relative, path).or_else(|error| match path.exists() {
        true => Err(error),
        // Some file systems have no links.
        false => fs::rename(blob, path),
    })
}

/// Windows allows links only to some users.
#[cfg(not(unix))]
fn link(blob: &Path, _: &Path, path: &Path) -> io::Result<()> {
    fs::rename(blob, path)
}

/// A client that trusts the system's certificates.
#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds fast")]
fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(TO_CONNECT))
        .timeout_recv_response(Some(TO_ANSWER));
    config.build().into()
}
