//! Stages on their way to the build's worker, which is another process.

use std::any::type_name;

use envc_error::{Context, Result};
use envc_image::Stage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type BoxedStage = Box<dyn PortableStage>;

pub trait PortableStage: Stage {
    fn save(&self) -> Result<SavedStage>;
}

/// Only the program that saved it may load it, since a type's name can change between compilers.
#[derive(Serialize, Deserialize)]
pub struct SavedStage {
    type_name: String,
    fields: serde_json::Value,
}

impl<T: Stage + Serialize> PortableStage for T {
    fn save(&self) -> Result<SavedStage> {
        let fields = serde_json::to_value(self).could_not("describe the build to its worker")?;
        Ok(SavedStage { type_name: type_name::<T>().into(), fields })
    }
}

impl SavedStage {
    /// `None` if it is not a `T`.
    pub fn load<T: Stage + DeserializeOwned + 'static>(&self) -> Option<Box<dyn Stage>> {
        let fields = (self.type_name == type_name::<T>()).then_some(&self.fields)?;
        Some(Box::new(T::deserialize(fields).ok()?))
    }
}
