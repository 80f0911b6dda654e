//! Typed access to a case's JSON. A missing or mistyped key panics, which fails the case.

use serde_json::Value;

/// A JSON object.
#[derive(Clone, Copy)]
pub struct Config<'a>(pub &'a Value);

impl<'a> Config<'a> {
    pub fn has(self, key: &str) -> bool {
        self.0.get(key).is_some()
    }

    pub fn flag(self, key: &str) -> bool {
        self.read(key, Value::as_bool)
    }

    pub fn text(self, key: &str) -> &'a str {
        self.read(key, Value::as_str)
    }

    pub fn integer(self, key: &str) -> i64 {
        self.read(key, Value::as_i64)
    }

    pub fn size(self, key: &str) -> usize {
        self.read(key, size)
    }

    /// A number, or one of the strings that stand for infinities.
    pub fn real(self, key: &str) -> f64 {
        self.read(key, |value| value.as_f64().or_else(|| value.as_str()?.parse().ok()))
    }

    /// `None` for null. The key must still be there.
    pub fn optional<T>(self, key: &str, read: fn(Self, &str) -> T) -> Option<T> {
        (!self.read(key, Some).is_null()).then(|| read(self, key))
    }

    pub fn object(self, key: &str) -> Self {
        self.read(key, |value| value.is_object().then_some(Self(value)))
    }

    pub fn integers(self, key: &str) -> Vec<i64> {
        self.read(key, |value| list(value, Value::as_i64))
    }

    pub fn sizes(self, key: &str) -> Vec<usize> {
        self.read(key, |value| list(value, size))
    }

    /// One size for each of `N` spatial axes.
    pub fn window<const N: usize>(self, key: &str) -> [usize; N] {
        self.read(key, |value| list(value, size)?.try_into().ok())
    }

    pub fn pair(self, key: &str) -> [f64; 2] {
        self.read(key, |value| list(value, Value::as_f64)?.try_into().ok())
    }

    pub fn reals(self, key: &str) -> Vec<f64> {
        self.read(key, |value| list(value, Value::as_f64))
    }

    pub fn texts(self, key: &str) -> Vec<&'a str> {
        self.read(key, |value| list(value, Value::as_str))
    }

    pub fn objects(self, key: &str) -> Vec<Self> {
        self.read(key, |value| list(value, |item| Some(Self(item))))
    }

    pub fn size_lists(self, key: &str) -> Vec<Vec<usize>> {
        self.read(key, |value| list(value, |row| list(row, size)))
    }

    fn read<T>(self, key: &str, convert: impl FnOnce(&'a Value) -> Option<T>) -> T {
        let Some(value) = self.0.get(key) else { panic!("the config has no `{key}`") };
        convert(value).unwrap_or_else(|| panic!("the config's `{key}` cannot be {value}"))
    }
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

fn list<'a, T>(value: &'a Value, item: impl Fn(&'a Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(item).collect()
}
