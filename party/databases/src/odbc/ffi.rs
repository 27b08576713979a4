//! The ODBC calls for which `odbc-api` has no safe wrapper.

#![allow(unsafe_code)]

use super::format_error;
use odbc_api::buffers::ColumnarDynBuffer;
use odbc_api::handles::{AnyHandle, AsStatementRef, DiagnosticStream, Statement, StatementImpl};
use odbc_api::sys::{self, HStmt, Handle, HandleType, StatementAttribute};
use odbc_api::{BlockCursor, Cursor, CursorImpl, Error, RowSetBuffer};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};

/// `SQL_ROW_SUCCESS` and `SQL_ROW_ERROR`.
const ROW_SUCCESS: u16 = 0;
const ROW_ERROR: u16 = 5;

/// The SQLSTATE "error in row", which is in the class of warnings.
const ERROR_IN_ROW: &str = "01S01";

/// Longer than any value that unixODBC's INI parser returns.
const MAX_PROFILE_VALUE_BYTES: usize = 4096;

unsafe extern "C" {
    fn SQLGetPrivateProfileString(
        section: *const c_char,
        entry: *const c_char,
        default: *const c_char,
        buffer: *mut c_char,
        buffer_length: c_int,
        file_name: *const c_char,
    ) -> c_int;
}

/// Returns the value of `entry` under `section` in `odbc.ini` or `odbcinst.ini`, as the driver
/// manager resolves it, unless it is empty.
pub fn read_profile_value(file_name: &CStr, section: &str, entry: &str) -> Option<String> {
    let section = CString::new(section).ok()?;
    let entry = CString::new(entry).ok()?;
    let mut buffer = [0u8; MAX_PROFILE_VALUE_BYTES];
    // SAFETY: The strings are NUL-terminated, and at most `buffer.len()` bytes are written.
    unsafe {
        SQLGetPrivateProfileString(
            section.as_ptr(),
            entry.as_ptr(),
            c"".as_ptr(),
            buffer.as_mut_ptr().cast(),
            buffer.len() as c_int,
            file_name.as_ptr(),
        );
    }
    let value = CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy();
    (!value.is_empty()).then(|| value.into_owned())
}

/// The handle of the statement that a [`CheckedBlockCursor`] owns.
struct StatementHandle(HStmt);

// SAFETY: The handle is valid as long as the cursor that holds this value.
unsafe impl AnyHandle for StatementHandle {
    fn as_handle(&self) -> Handle {
        self.0.as_handle()
    }

    fn handle_type(&self) -> HandleType {
        HandleType::Stmt
    }
}

/// A block cursor that fails if any row does. `SQLFetch` returns `SQL_ERROR` only if the whole
/// block fails. An error after the first row is a row status and a diagnostic record under
/// `SQL_SUCCESS_WITH_INFO`, and the next call may return `SQL_NO_DATA`.
pub struct CheckedBlockCursor<'a> {
    /// Declared before `row_statuses`, so that the statement is freed first.
    cursor: BlockCursor<CursorImpl<StatementImpl<'a>>, ColumnarDynBuffer>,
    statement: StatementHandle,
    /// The driver writes to this array during each fetch.
    row_statuses: Vec<Cell<u16>>,
}

impl<'a> CheckedBlockCursor<'a> {
    pub fn bind(
        mut cursor: CursorImpl<StatementImpl<'a>>,
        buffer: ColumnarDynBuffer,
    ) -> Result<CheckedBlockCursor<'a>, Error> {
        let handle = cursor.as_stmt_ref().as_sys();
        let row_statuses = vec![Cell::new(ROW_SUCCESS); buffer.row_array_size()];
        let cursor = cursor.bind_buffer(buffer)?;
        // SAFETY: The array has an element for each row of a block, is never reallocated, and
        // outlives the statement. A driver that rejects the attribute still posts diagnostics.
        _ = unsafe {
            let array = row_statuses.as_ptr().cast_mut().cast();
            sys::SQLSetStmtAttrW(handle, StatementAttribute::RowStatusPtr, array, 0)
        };
        Ok(CheckedBlockCursor { cursor, statement: StatementHandle(handle), row_statuses })
    }

    /// Returns the next block, or `None` after the last.
    pub fn fetch_block(&mut self) -> Result<Option<&ColumnarDynBuffer>, String> {
        let block = self.cursor.fetch().map_err(format_error)?;
        let mut diagnostics = DiagnosticStream::new(&self.statement);
        while let Some(record) = diagnostics.next() {
            let is_warning = matches!(record.state.0, [b'0', b'0' | b'1', ..]);
            if !is_warning || record.state.0 == ERROR_IN_ROW.as_bytes() {
                return Err(super::redact_message(&record.to_string()));
            }
        }
        // Drivers differ in whether the failed row counts as fetched, so every status is checked.
        if self.row_statuses.iter().any(|status| status.get() == ROW_ERROR) {
            return Err("the driver reported an error in a row, with no diagnostic".into());
        }
        Ok(block)
    }
}
