//! Trainable tensors.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, ops};

use gradwright_tensor::internal::{OperandValue, Origin, ParamTag, Tag, set_tag, tag};
use gradwright_tensor::{Operand, Tensor};

use crate::runtime::recording;

/// A tensor that training updates. It dereferences to [`Tensor`].
///
/// Each parameter has an identity. A clone is a new parameter, so `vec![block; 5]` is five blocks;
/// inside [`forward!`](crate::forward) a clone is the same parameter. To tie weights, use one
/// field twice. To differentiate with respect to an input, wrap it in a `Param`.
pub struct Param {
    value: Tensor,
    /// Shared with sinks, which refuse a gradient for values that have since been replaced.
    pub(crate) version: Arc<AtomicU64>,
}

impl Param {
    /// A new parameter with these values, which must be floats.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let dtype = value.dtype();
        assert!(dtype.is_float(), "Param::new: needs f32 or f64, not {dtype}");
        assert!(
            !recording::is_active() || matches!(tag(&value).origin, Origin::Constant),
            "Param::new inside `forward!` would cut the gradient of its argument: use the tensor \
             itself, or `.detach()` it first"
        );
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut param = Self { value, version: Arc::default() };
        param.retag(ParamTag { id, version: 0, frozen: false });
        param
    }

    /// Replaces the values with others of the same shape and dtype.
    #[track_caller]
    pub fn set(&mut self, value: Tensor) {
        let (old, new) = ((self.dtype(), self.shape()), (value.dtype(), value.shape()));
        assert!(old == new, "Param::set: holds {} {:?}, given {} {:?}", old.0, old.1, new.0, new.1);
        self.update(|slot| *slot = value);
    }

    /// Edits the values in place. The edit may change the dtype, but not the shape.
    #[doc(hidden)]
    pub fn update(&mut self, edit: impl FnOnce(&mut Tensor)) {
        let identity = self.identity();
        edit(&mut self.value);
        let version = self.version.fetch_add(1, Ordering::Relaxed) + 1;
        self.retag(ParamTag { version, ..identity });
    }

    /// Whether passes skip this parameter.
    pub fn is_frozen(&self) -> bool {
        self.identity().frozen
    }

    pub(crate) fn set_frozen(&mut self, frozen: bool) {
        self.retag(ParamTag { frozen, ..self.identity() });
    }

    /// The number that identifies this parameter within the process.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.identity().id
    }

    fn identity(&self) -> ParamTag {
        match tag(&self.value).origin {
            Origin::Param(identity) => identity,
            _ => unreachable!("a parameter keeps its tag"),
        }
    }

    fn retag(&mut self, identity: ParamTag) {
        set_tag(&mut self.value, Tag { origin: Origin::Param(identity), ..Tag::default() });
    }
}

/// Outside a pass this makes a new parameter, which trains on its own. So it ties no weights, as
/// PyTorch's `head.weight = embedding.weight` does: for that, use the one field twice.
impl Clone for Param {
    fn clone(&self) -> Self {
        if recording::is_active() {
            return Self { value: self.value.clone(), version: self.version.clone() };
        }
        let mut copy = Self::new(self.value.clone());
        copy.set_frozen(self.is_frozen());
        copy
    }
}

impl ops::Deref for Param {
    type Target = Tensor;
    fn deref(&self) -> &Tensor {
        &self.value
    }
}

impl Borrow<Tensor> for Param {
    fn borrow(&self) -> &Tensor {
        self
    }
}

impl Borrow<Tensor> for &Param {
    fn borrow(&self) -> &Tensor {
        self
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Param").field(&self.value).finish()
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.value, f)
    }
}

impl Operand for Param {
    fn value(&self) -> OperandValue<'_> {
        OperandValue::Tensor(self)
    }
}

macro_rules! operators {
    ($param:ty: $($trait:ident $method:ident),*) => {
        $(
            impl<R: Operand> ops::$trait<R> for $param {
                type Output = Tensor;
                #[track_caller]
                fn $method(self, other: R) -> Tensor {
                    ops::$trait::$method(&self.value, other)
                }
            }
            impl ops::$trait<$param> for f64 {
                type Output = Tensor;
                #[track_caller]
                fn $method(self, other: $param) -> Tensor {
                    ops::$trait::$method(self, &other.value)
                }
            }
        )*
        impl ops::Neg for $param {
            type Output = Tensor;
            #[track_caller]
            fn neg(self) -> Tensor {
                -&self.value
            }
        }
    };
}
operators!(Param: Add add, Sub sub, Mul mul, Div div);
operators!(&Param: Add add, Sub sub, Mul mul, Div div);
