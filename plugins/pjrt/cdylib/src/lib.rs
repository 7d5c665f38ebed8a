//! The pjrt backend of registry-host as a plugin file.
