//! Builder methods, shared by the iolog crates and not for others.

/// Makes a method for each `name: Type`, which sets the field of that name, or does what follows a `=>`.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($($(#[$note:meta])* $name:ident: $type:ty $(=> $($field:ident).+ = $value:expr)?,)+) => {$(
        $(#[$note])*
        pub fn $name(mut self, $name: $type) -> Self {
            $crate::setters!(@set self, $name $(, $($field).+ = $value)?);
            self
        }
    )+};
    (@set $this:ident, $name:ident) => { $this.$name = $name };
    (@set $this:ident, $name:ident, $($field:ident).+ = $value:expr) => { $this.$($field).+ = $value };
}
