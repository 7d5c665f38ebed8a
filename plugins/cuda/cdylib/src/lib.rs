//! The cuda backend of registry-host as a plugin file.
