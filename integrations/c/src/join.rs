//! From `wiresum_options` to a group.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use wiresum_collective::{Config, Endpoint, Options, parse_timeout};

use crate::buffer::required;
use crate::fork;
use crate::group::Handle;
use crate::status::Failure;

const UNSET: c_int = -1;

/// `wiresum_options`.
#[repr(C)]
pub(crate) struct RawOptions {
    size: usize,
    switch: *const c_char,
    job: *const c_char,
    rank: c_int,
    world_size: c_int,
    transport: *const c_char,
    interface: *const c_char,
    key_file: *const c_char,
    timeout: f64,
    keep_waiting: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
    context: *mut c_void,
    user: *const c_char,
}

/// The sizes that the structure has had. Programs that were built on any of them keep working.
const SIZES: [usize; 2] = [offset_of!(RawOptions, user), size_of::<RawOptions>()];

pub(crate) fn default_user() -> *const c_char {
    thread_local!(static USER: RefCell<CString> = RefCell::default());
    // Neither a variable nor a login name can hold a zero.
    let user = CString::new(Config::new("", "", 0, 1).resolved_user()).unwrap_or_default();
    let kept = USER.try_with(|kept| {
        kept.replace(user);
        kept.borrow().as_ptr()
    });
    kept.unwrap_or(c"".as_ptr())
}

/// # Safety
///
/// `raw` is null, or points to options as the header describes them.
pub(crate) unsafe fn join(raw: *const RawOptions) -> Result<Handle, Failure> {
    // SAFETY: as the caller promises.
    let raw = unsafe { copy(raw) }?;
    let raw = raw.as_ref();
    // SAFETY: likewise.
    let options = raw.map(|raw| unsafe { raw.read() }).transpose()?;
    let (options, user) = options.unwrap_or_default();
    let mut config = options.resolve()?.ok_or_else(|| {
        Failure::invalid(
            "no switch is named; set switch_address or WIRESUM_SWITCH, or use `wiresum run`",
        )
    })?;
    config.user = user;
    let keep_waiting = || {
        raw.is_none_or(|raw| {
            raw.keep_waiting.is_none_or(|ask| {
                // SAFETY: the function is the caller's own, and gets the caller's context.
                unsafe { ask(raw.context) != 0 }
            })
        })
    };
    let join = |endpoint: &Endpoint| endpoint.join_as(&config, keep_waiting);
    Ok(match config.transport.is_exclusive() {
        true => {
            let shared = shared_endpoint(&config)?;
            Handle::new(join(&shared)?, Some(shared))
        }
        false => Handle::new(join(&Endpoint::open(&config)?)?, None),
    })
}

/// An interface has room for one AF_XDP or DPDK endpoint, so groups with the same settings share it.
fn shared_endpoint(config: &Config) -> Result<Arc<Endpoint>, Failure> {
    /// With the generation, since a forked child must leave its parent's endpoints alone.
    type Settings = (u32, Config);
    static OPEN: Mutex<Vec<(Settings, Weak<Endpoint>)>> = Mutex::new(Vec::new());
    // All but what tells one job from another.
    let mut settings = config.clone();
    (settings.job, settings.user) = (String::new(), None);
    (settings.rank, settings.world_size) = (0, 0);
    let settings = (fork::generation(), settings);
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|(_, endpoint)| endpoint.strong_count() > 0);
    let mut same = open.iter().filter(|(theirs, _)| *theirs == settings);
    if let Some(endpoint) = same.find_map(|(_, endpoint)| endpoint.upgrade()) {
        return Ok(endpoint);
    }
    let endpoint = Arc::new(Endpoint::open(config)?);
    open.push((settings, Arc::downgrade(&endpoint)));
    Ok(endpoint)
}

/// The fields that an older header lacks are left null.
///
/// # Safety
///
/// `raw` is null, or has as many bytes as its first field says.
unsafe fn copy(raw: *const RawOptions) -> Result<Option<RawOptions>, Failure> {
    if raw.is_null() {
        return Ok(None);
    }
    let raw = required(raw, "the options")?;
    // SAFETY: every version of the structure starts with its size.
    let (size, ours) = (
        unsafe { raw.cast::<usize>().read() },
        size_of::<RawOptions>(),
    );
    if !SIZES.contains(&size) {
        return Err(Failure::invalid(format!(
            "the options say that they have {size} bytes, and this library's have {ours}; \
             start from WIRESUM_OPTIONS_INIT, and use a library as new as the header"
        )));
    }
    let mut whole = MaybeUninit::<RawOptions>::zeroed();
    // SAFETY: both have `size` bytes, and zeros are valid in every field.
    unsafe {
        let bytes = whole.as_mut_ptr().cast::<u8>();
        bytes.copy_from_nonoverlapping(raw.as_ptr().cast(), size);
        Ok(Some(whole.assume_init()))
    }
}

impl RawOptions {
    /// Returns the user too.
    ///
    /// # Safety
    ///
    /// Each string is null or ends in a zero.
    unsafe fn read(&self) -> Result<(Options, Option<String>), Failure> {
        let text = |pointer: *const c_char, name: &str| {
            // SAFETY: as the caller promises.
            let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
            let decode = |text: &CStr| match text.to_str() {
                Ok(text) => Ok(text.to_owned()),
                Err(_) => Err(Failure::invalid(format!("{name} {text:?} is not UTF-8"))),
            };
            text.map(decode).transpose()
        };
        let number = |value: c_int, name: &str| match usize::try_from(value) {
            Err(_) if value != UNSET => Err(Failure::invalid(format!(
                "{name} is {value}; it cannot be negative, but -1 leaves it unset"
            ))),
            known => Ok(known.ok()),
        };
        let mut options = Options::default();
        options.switch = text(self.switch, "switch_address")?;
        options.job = text(self.job, "job")?;
        options.rank = number(self.rank, "rank")?;
        options.world_size = number(self.world_size, "world_size")?;
        let transport = text(self.transport, "transport")?;
        options.transport = transport
            .map(|name| name.parse())
            .transpose()
            .map_err(wiresum_collective::Error::from)?;
        options.interface = text(self.interface, "iface")?;
        options.key_file = text(self.key_file, "key_file")?.map(Into::into);
        if self.timeout != 0.0 {
            options.timeout = Some(parse_timeout(&self.timeout.to_string())?);
        }
        Ok((options, text(self.user, "user")?))
    }
}
