//! Declares a C interface once, both for use and for the tests that hold it to the real headers.

/// A C interface as data.
#[derive(Debug)]
pub struct Declared {
    /// Each type's name, its C spelling if the headers have no such name, and its size.
    pub types: &'static [(&'static str, Option<&'static str>, usize)],
    /// Each constant's name and value.
    pub constants: &'static [(&'static str, i64)],
    /// The structs.
    pub structs: &'static [Struct],
    /// The functions.
    pub functions: &'static [Function],
}

/// The layout of a struct.
#[derive(Debug)]
pub struct Struct {
    /// Its name in C.
    pub name: &'static str,
    /// Its size.
    pub size: usize,
    /// Each field's name, offset and size. Padding has a name that starts with `_`.
    pub fields: &'static [(&'static str, usize, usize)],
}

/// The signature of a function.
#[derive(Debug)]
pub struct Function {
    /// Its field in the table.
    pub name: &'static str,
    /// The version that introduced this signature, or 0 where symbols have no versions.
    pub version: i32,
    /// Whether the backend works without it.
    pub optional: bool,
    /// Its parameters' types, as Rust spells them.
    pub parameters: &'static [&'static str],
    /// Its result's type.
    pub result: &'static str,
}

macro_rules! declare {
    (@or [] $($default:tt)*) => { $($default)* };
    (@or [$($given:tt)+] $($default:tt)*) => { $($given)+ };
    (
        types { $($type:ident = $rust:ty $(as $c:literal)?;)* }
        constants { $($constant:ident: $constant_type:ty = $value:expr;)* }
        structs { $($struct:ident { $($field:ident: $field_type:ty),* $(,)? })* }
        required { $($name:ident $(@ $version:literal)? ($($parameter:ty),* $(,)?) $(-> $result:ty)?;)* }
        optional { $($extra:ident $(@ $since:literal)? ($($extra_parameter:ty),* $(,)?);)* }
    ) => {
        $(pub type $type = $rust;)*
        $(pub const $constant: $constant_type = $value;)*
        $(
            #[derive(Clone, Copy, Debug)]
            #[repr(C)]
            pub struct $struct { $(pub $field: $field_type),* }

            impl Default for $struct {
                fn default() -> Self {
                    // SAFETY: every field is made of integers and nullable pointers.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// The library's calls. Those that older versions lack are optional.
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> declare!(@or [$($result)?] Status),)*
            $(pub $extra: Option<unsafe extern "C" fn($($extra_parameter),*) -> Status>,)*
        }

        impl Api {
            /// Fills the table, or names the first required call that `find` does not know.
            ///
            /// # Safety
            ///
            /// `find` gives the address of the function of that name and version, which stays
            /// loaded.
            #[allow(clippy::missing_transmute_annotations)]
            pub(super) unsafe fn resolve(
                find: impl Fn(&str, i32) -> Option<usize>,
            ) -> Result<Self, &'static str> {
                // SAFETY: the caller's promise.
                unsafe {
                    Ok(Self {
                        $($name: std::mem::transmute::<usize, _>(
                            find(stringify!($name), declare!(@or [$($version)?] 0))
                                .ok_or(stringify!($name))?,
                        ),)*
                        $($extra: find(stringify!($extra), declare!(@or [$($since)?] 0))
                            .map(|address| std::mem::transmute::<usize, _>(address)),)*
                    })
                }
            }
        }

        /// All of the above, for the tests.
        pub const DECLARED: $crate::gpu::declare::Declared = $crate::gpu::declare::Declared {
            types: &[$((stringify!($type), declare!(@or [$(Some($c))?] None), size_of::<$type>())),*],
            constants: &[$((stringify!($constant), $constant as i64)),*],
            structs: &[$($crate::gpu::declare::Struct {
                name: stringify!($struct),
                size: size_of::<$struct>(),
                fields: &[$((
                    stringify!($field),
                    std::mem::offset_of!($struct, $field),
                    size_of::<$field_type>(),
                )),*],
            }),*],
            functions: &[
                $($crate::gpu::declare::Function {
                    name: stringify!($name),
                    version: declare!(@or [$($version)?] 0),
                    optional: false,
                    parameters: &[$(stringify!($parameter)),*],
                    result: declare!(@or [$(stringify!($result))?] "Status"),
                },)*
                $($crate::gpu::declare::Function {
                    name: stringify!($extra),
                    version: declare!(@or [$($since)?] 0),
                    optional: true,
                    parameters: &[$(stringify!($extra_parameter)),*],
                    result: "Status",
                },)*
            ],
        };
    };
}

pub(crate) use declare;
