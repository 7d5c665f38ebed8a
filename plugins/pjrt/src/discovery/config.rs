//! The JSON file that JAX accepts in place of a library, which gives a client's options.

use std::path::{Path, PathBuf};

use registry_core::Reason;
use registry_core::json::{self, Value};

use crate::api::Setting;

/// The option that XLA's own libraries take as a float. The rest of their numbers are integers.
const FLOAT_OPTION: &str = "memory_fraction";
/// XLA's CPU library doesn't check this option, and aborts on anything but a positive integer.
const COUNT_OPTION: &str = "cpu_device_count";

/// What a configuration file says.
pub struct Config {
    pub library: PathBuf,
    pub options: Vec<UserOption>,
}

/// An option of a client, from the user.
#[derive(Clone)]
pub struct UserOption {
    pub name: String,
    pub value: Setting,
    /// JSON has one type of number where PJRT has two. This is a whole number in the other type,
    /// for a library that refuses the first.
    pub alternative: Option<Setting>,
}

/// Whether `path` names a configuration, and not a library.
pub fn is_config(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

pub fn read(file: &Path) -> Result<Config, Reason> {
    let text = if file.is_file() {
        std::fs::read_to_string(file).map_err(|error| error.to_string())
    } else {
        Err("it is not a file".into())
    };
    text.and_then(|text| parse(&text, file.parent().unwrap_or(file))).map_err(|why| {
        Reason::failed(format!("{} is not a readable PJRT configuration: {why}", file.display()))
            .remedy("Write it as {\"library_path\": \"...\", \"create_options\": {...}}.")
    })
}

fn parse(text: &str, folder: &Path) -> Result<Config, String> {
    let config: Value =
        json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
    let library = config["library_path"].as_str().ok_or("it has no `library_path` string")?;
    let options = match &config["create_options"] {
        Value::Null => Vec::new(),
        Value::Object(given) => {
            given.iter().map(|(name, value)| option(name, value)).collect::<Result<_, _>>()?
        }
        _ => return Err("`create_options` is not an object".into()),
    };
    Ok(Config { library: folder.join(library), options })
}

fn option(name: &str, given: &Value) -> Result<UserOption, String> {
    let untyped = || {
        format!("the option `{name}` is {given}, not a boolean, number, string or list of integers")
    };
    if name == COUNT_OPTION && whole_number(given).is_none_or(|count| count < 1) {
        return Err(format!("the option `{name}` is {given}, not a positive integer"));
    }
    let (value, alternative) = match given {
        Value::Bool(flag) => (Setting::Bool(*flag), None),
        Value::String(text) => (Setting::Text(text.clone()), None),
        Value::Array(items) => {
            let integers: Option<_> = items.iter().map(whole_number).collect();
            (Setting::Ints(integers.ok_or_else(untyped)?), None)
        }
        _ => {
            let float = Setting::Float(given.as_f64().ok_or_else(untyped)? as f32);
            match whole_number(given).map(Setting::Int) {
                Some(integer) if name != FLOAT_OPTION => (integer, Some(float)),
                integer => (float, integer),
            }
        }
    };
    Ok(UserOption { name: name.into(), value, alternative })
}

/// An integer, however it is spelled: `2`, `2.0` or `2e0`.
fn whole_number(value: &Value) -> Option<i64> {
    let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < i64::MAX as f64;
    value.as_i64().or_else(|| value.as_f64().filter(is_whole).map(|float| float as i64))
}
