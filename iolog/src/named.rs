//! Names for the variants of plain enums, shared by the iolog crates and not for others.

/// Declares a plain enum, with the names that the command line and JSON use for its variants.
#[doc(hidden)]
#[macro_export]
macro_rules! named {
    ($(#[$note:meta])* pub enum $type:ident as $what:literal {
        $($(#[$variant_note:meta])* $variant:ident = $name:literal,)+
    }) => {
        $(#[$note])*
        pub enum $type { $($(#[$variant_note])* $variant),+ }

        impl $type {
            /// Every name that parses.
            pub const NAMES: &[&str] = &[$($name),+];

            #[allow(dead_code)]
            const VARIANTS: &[Self] = &[$(Self::$variant),+];

/// The name used on the command line and in JSON.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($name => Ok(Self::$variant),)+
                    _ => Err($crate::Error::invalid(format_args!(
                        "unknown {} {text:?}: use one of {}", $what, Self::NAMES.join(", ")
                    ))),
                }
            }
        }
    };
}
