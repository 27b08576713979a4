//! Tests that need threads, files or OpenSSL.

#![cfg_attr(target_arch = "powerpc", no_std)]
#![cfg(not(target_arch = "powerpc"))]

mod handshake;
mod heap;
mod openssl;
mod pages;
mod pipe;
