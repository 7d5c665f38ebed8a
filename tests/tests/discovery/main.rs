//! The host's side of discovery, through the real binary and a plugin that follows a script.

mod command_line;
mod devices;
mod directories;
mod doctor;
mod embedding;
mod health;
mod isolation;
mod script;
