//! Pretrained models: the hub, loading and saving, LoRA, and answering questions.
//!
//! The ignored tests download real models and run `transformers`: see `real_models`.

mod answerer;
mod distance;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod hub_files;
mod loading;
mod lora;
#[cfg(feature = "hub")]
mod mock_hub;
mod own_heads;
mod pickled;
#[cfg(feature = "hub")]
mod real_models;
mod reference;
mod support;
mod training;
