//! Trainable tensors.

use std::borrow::Borrow;
use std::marker::PhantomPinned;
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, ops};

use gradwright_tensor::internal::{Data, OperandValue, Origin, ParamTag, Tag, set_tag, tag, widen};
use gradwright_tensor::{DType, Device, Operand, Tensor};

use super::clones;
use super::home::Home;
use super::life::{Descent, Life};
use super::state::as_state;
use crate::recording;

/// A tensor that training updates. It dereferences to [`Tensor`].
///
/// Each parameter has an identity. A clone is a new parameter, so `vec![block; 5]` is five blocks.
/// Inside [`forward!`](crate::forward) a clone stands in for the parameter, until it is
/// [`set`](Self::set). To tie weights, use one field twice. To differentiate with respect to an
/// input, wrap it in a `Param`.
pub struct Param {
    value: Tensor,
    life: Arc<Life>,
    /// Whether this is a clone made inside a pass. Writing to it leaves the parameter alone.
    is_stand_in: bool,
    /// Set if one rank alone holds the values. On the others, `value` is a placeholder.
    home: Option<Arc<Home>>,
    /// See [`hidden`](super::hidden).
    _visible_in_types: PhantomPinned,
}

impl Param {
    /// A new parameter with these values, which must be floats.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        let dtype = value.dtype();
        assert!(dtype.is_float(), "Param::new: needs f32 or f64, not {dtype}");
        Self::born(as_state("Param::new", value), |id| Descent { ancestor: id, branch: None })
    }

    fn born(value: Tensor, descent: impl FnOnce(u64) -> Descent) -> Self {
        let life = Life::new(value.device(), descent);
        let mut param =
            Self { value, life, is_stand_in: false, home: None, _visible_in_types: PhantomPinned };
        param.retag(0, false);
        param
    }

    /// Replaces the values with others of the same shape, dtype and device. An `f32` parameter also
    /// takes halves.
    ///
    /// In graph code, a clone takes a computed value with its gradient, as for pruning or weight
    /// norm: `let mut pruned = layer.clone(); pruned.weight.set(&layer.weight * mask);`. The
    /// parameter itself takes only a constant there.
    #[track_caller]
    pub fn set(&mut self, mut value: Tensor) {
        if self.dtype() == DType::F32 {
            widen(&mut value);
        }
        let (old, new) = ((self.dtype(), self.shape()), (value.dtype(), value.shape()));
        assert!(old == new, "Param::set: holds {} {:?}, given {} {:?}", old.0, old.1, new.0, new.1);
        let (home, given) = (self.device(), value.device());
        assert!(
            home == given,
            "Param::set: devices differ: it is on {home}, and given values on {given}; move them with `.to(device)`"
        );
        let value = if self.is_stand_in { value } else { as_state("Param::set", value) };
        self.update(|slot| *slot = value);
    }

    /// Edits the values in place. The edit may change the dtype, but not the shape.
    #[doc(hidden)]
    #[track_caller]
    pub fn update(&mut self, edit: impl FnOnce(&mut Tensor)) {
        if self.is_stand_in {
            self.home = None;
        } else if let Some(home) = self.elsewhere() {
            home.refuse_write();
        }
        self.update_or_placeholder(edit);
    }

    fn update_or_placeholder(&mut self, edit: impl FnOnce(&mut Tensor)) {
        let frozen = self.is_frozen();
        edit(&mut self.value);
        if !self.is_stand_in {
            self.retag(self.life.replaced_by(&self.value), frozen);
        }
    }

    pub(super) fn move_to(&mut self, device: Device) {
        if self.device() != device {
            self.update_or_placeholder(|value| *value = value.to(device));
            if !self.is_stand_in {
                self.life.note_move(device);
            }
        }
    }

    /// Whether passes skip this parameter.
    pub fn is_frozen(&self) -> bool {
        matches!(tag(&self.value).origin, Origin::Param(ParamTag { frozen: true, .. }))
    }

    /// Whether this rank holds the values. That is false only if they are sharded, or an expert's, and
    /// on another rank. Reading them then panics, though the shape, dtype and device are known.
    pub fn is_here(&self) -> bool {
        self.elsewhere().is_none()
    }

    pub(crate) fn set_frozen(&mut self, frozen: bool) {
        match tag(&self.value) {
            old @ Tag { origin: Origin::Param(identity), .. } => {
                let origin = Origin::Param(ParamTag { frozen, ..identity });
                set_tag(&mut self.value, Tag { origin, ..old });
            }
            _ if frozen => self.value = self.value.detach(),
            _ => {}
        }
    }

    /// Outside a pass, a new parameter with the same values, which trains on its own.
    ///
    /// It looks like PyTorch's way to tie weights, and ties nothing. So a sink refuses a model that
    /// holds both it and its source. Use the one field twice, or write `Param::new(p.detach())`.
    #[expect(clippy::should_implement_trait, reason = "`derive` and `vec!` call only the trait's")]
    #[must_use]
    #[track_caller]
    pub fn clone(&self) -> Self {
        let at = Location::caller();
        self.copy(|id| Descent { branch: Some((id, at)), ..self.life.descent })
    }

    fn copy(&self, descent: impl FnOnce(u64) -> Descent) -> Self {
        clones::count();
        let value = self.value.clone();
        if recording::is_active() {
            let (life, home) = (self.life.clone(), self.home.clone());
            return Self { value, life, is_stand_in: true, home, _visible_in_types: PhantomPinned };
        }
        let mut copy = Self::born(value, descent);
        copy.set_frozen(self.is_frozen());
        copy.set_home(self.home.clone());
        copy.life.inherit(self.life.private_steps().clone());
        copy
    }

    /// The number that identifies this parameter within the process.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.life.id
    }

    #[doc(hidden)]
    pub fn life(&self) -> &Arc<Life> {
        &self.life
    }

    fn retag(&mut self, version: u64, frozen: bool) {
        let origin = Origin::Param(ParamTag { id: self.life.id, version, frozen });
        set_tag(&mut self.value, Tag { origin, data: Data::None, ..Tag::default() });
    }
}

/// A parameter that one rank holds. The methods of [`Tensor`] that are repeated here read no values,
/// and so work on every rank.
#[doc(hidden)]
impl Param {
    pub fn shape(&self) -> &[usize] {
        self.value.shape()
    }

    pub fn numel(&self) -> usize {
        self.value.numel()
    }

    pub fn dtype(&self) -> DType {
        self.value.dtype()
    }

    pub fn device(&self) -> Device {
        self.value.device()
    }

    pub fn home(&self) -> Option<&Home> {
        self.home.as_deref()
    }

    /// Its home, if that is another rank.
    #[inline]
    pub fn elsewhere(&self) -> Option<&Home> {
        self.home().filter(|home| !home.is_here)
    }

    /// The values or, if they are elsewhere, one NaN that is repeated to their shape.
    pub fn or_placeholder(&self) -> &Tensor {
        &self.value
    }

    /// Leaves the values to one rank, and frees them on any other.
    pub fn leave_to(&mut self, home: Home) {
        if !home.is_here {
            self.update(|value| *value = value.new_full([], f64::NAN).expand(value.shape()));
        }
        self.set_home(Some(Arc::new(home)));
    }

    /// Makes a clone whole, with the values that its home has sent.
    pub fn fill(&mut self, mut values: Tensor) {
        set_tag(&mut values, tag(&self.value));
        self.value = values;
        self.set_home(None);
    }

    fn set_home(&mut self, home: Option<Arc<Home>>) {
        if !self.is_stand_in {
            self.life.note_home(home.clone());
        }
        self.home = home;
    }
}

impl Clone for Param {
    fn clone(&self) -> Self {
        self.copy(|_| self.life.descent)
    }
}

impl ops::Deref for Param {
    type Target = Tensor;
    #[inline]
    #[track_caller]
    fn deref(&self) -> &Tensor {
        if let Some(home) = self.elsewhere() {
            home.refuse_read();
        }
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
        let shown: &dyn fmt::Debug = self.elsewhere().map_or(&self.value, |home| home);
        f.debug_tuple("Param").field(shown).finish()
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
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
                    ops::$trait::$method(&self as &Tensor, other)
                }
            }
            impl ops::$trait<$param> for f64 {
                type Output = Tensor;
                #[track_caller]
                fn $method(self, other: $param) -> Tensor {
                    ops::$trait::$method(self, &other as &Tensor)
                }
            }
        )*
        impl ops::Neg for $param {
            type Output = Tensor;
            #[track_caller]
            fn neg(self) -> Tensor {
                -(&self as &Tensor)
            }
        }
    };
}
operators!(Param: Add add, Sub sub, Mul mul, Div div);
operators!(&Param: Add add, Sub sub, Mul mul, Div div);
