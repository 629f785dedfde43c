//! Names for the variants of plain enums, shared by the iolog crates and not for others.

/// Gives a plain enum the names that the command line and JSON use for its variants.
#[doc(hidden)]
#[macro_export]
macro_rules! named {
    ($type:ident, $what:literal, $($variant:ident = $name:literal),+) => {
        impl $type {
            /// Every name that parses.
            pub const NAMES: &[&str] = &[$($name),+];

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
