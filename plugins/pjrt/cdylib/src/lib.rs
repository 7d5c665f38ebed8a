//! The PJRT backend as a plugin file.

registry_core::export_plugin!(registry_backend_pjrt::PjrtFactory);
