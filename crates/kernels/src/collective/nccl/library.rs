//! NCCL's functions, loaded at run time so that a program also starts without NCCL.

use std::env;
use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::CUstream;
use libloading::Library;

use crate::{Error, Result};

pub(super) type Handle = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Id(pub [u8; 128]);

pub(super) const FLOAT32: c_int = 7;
pub(super) const SUM: c_int = 0;

/// A device address. The host never dereferences it, so an integer will do.
type Address = usize;

/// The signatures are those of `nccl.h`, and have stayed the same through NCCL 2.
pub(super) struct Nccl {
    pub get_unique_id: unsafe extern "C" fn(*mut Id) -> c_int,
    pub init_rank: unsafe extern "C" fn(*mut Handle, c_int, Id, c_int) -> c_int,
    pub init_all: unsafe extern "C" fn(*mut Handle, c_int, *const c_int) -> c_int,
    pub abort: unsafe extern "C" fn(Handle) -> c_int,
    pub group_start: unsafe extern "C" fn() -> c_int,
    pub group_end: unsafe extern "C" fn() -> c_int,
    pub all_reduce:
        unsafe extern "C" fn(Address, Address, usize, c_int, c_int, Handle, CUstream) -> c_int,
    pub reduce: unsafe extern "C" fn(
        Address,
        Address,
        usize,
        c_int,
        c_int,
        c_int,
        Handle,
        CUstream,
    ) -> c_int,
    pub broadcast:
        unsafe extern "C" fn(Address, Address, usize, c_int, c_int, Handle, CUstream) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

impl Nccl {
    pub fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<std::result::Result<Nccl, String>> = LazyLock::new(|| {
            let name = env::var_os("TEALIGHT_NCCL").unwrap_or("libnccl.so.2".into());
            if name == "off" {
                return Err("TEALIGHT_NCCL is off".into());
            }
            Nccl::load(&name).map_err(|_| {
                format!(
                    "{} cannot be loaded. Install NCCL, or name its file in TEALIGHT_NCCL",
                    name.display()
                )
            })
        });
        LOADED.as_ref().map_err(|reason| Error::Unavailable { reason: reason.clone() })
    }

    fn load(name: &OsString) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: the library is NCCL, each type is that of its function, and the pointers are kept
        // beside the library that they point into.
        unsafe {
            let library = Library::new(name)?;
            Ok(Self {
                get_unique_id: *library.get("ncclGetUniqueId")?,
                init_rank: *library.get("ncclCommInitRank")?,
                init_all: *library.get("ncclCommInitAll")?,
                abort: *library.get("ncclCommAbort")?,
                group_start: *library.get("ncclGroupStart")?,
                group_end: *library.get("ncclGroupEnd")?,
                all_reduce: *library.get("ncclAllReduce")?,
                reduce: *library.get("ncclReduce")?,
                broadcast: *library.get("ncclBroadcast")?,
                error_string: *library.get("ncclGetErrorString")?,
                _library: library,
            })
        }
    }

    pub fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL gives a static string for every number.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        let message =
            format!("{text}. NCCL_DEBUG=WARN says more, and TEALIGHT_NCCL=off does without it");
        Err(Error::Driver { call, message })
    }
}
