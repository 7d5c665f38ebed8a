//! The PJRT backend of registry-host.
