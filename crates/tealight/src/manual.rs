//! Compiles the manual's programs, and runs those that need no file or network.

#[doc = include_str!("../../../README.md")]
struct Readme;
#[doc = include_str!("../../../docs/getting-started/first-model.md")]
struct FirstModel;
#[doc = include_str!("../../../docs/how-to/chat.md")]
struct Chat;
#[doc = include_str!("../../../docs/how-to/checkpoints.md")]
struct Checkpoints;
#[doc = include_str!("../../../docs/how-to/classify.md")]
struct Classify;
#[doc = include_str!("../../../docs/how-to/data.md")]
struct Data;
#[doc = include_str!("../../../docs/how-to/embed.md")]
struct Embed;
#[doc = include_str!("../../../docs/how-to/export.md")]
struct Export;
#[doc = include_str!("../../../docs/how-to/fine-tuning.md")]
struct FineTuning;
#[doc = include_str!("../../../docs/how-to/generation.md")]
struct Generation;
#[doc = include_str!("../../../docs/how-to/images.md")]
struct Images;
#[doc = include_str!("../../../docs/how-to/indexing.md")]
struct Indexing;
#[doc = include_str!("../../../docs/how-to/inside-a-program.md")]
struct InsideAProgram;
#[doc = include_str!("../../../docs/how-to/lora.md")]
struct Lora;
#[doc = include_str!("../../../docs/how-to/memory.md")]
struct Memory;
#[doc = include_str!("../../../docs/reference/mixing.md")]
struct Mixing;
#[doc = include_str!("../../../docs/reference/layers.md")]
struct Layers;
#[doc = include_str!("../../../docs/how-to/own-layer.md")]
struct OwnLayer;
#[doc = include_str!("../../../docs/how-to/own-loop.md")]
struct OwnLoop;
#[doc = include_str!("../../../docs/how-to/own-loss.md")]
struct OwnLoss;
#[doc = include_str!("../../../docs/how-to/own-op.md")]
struct OwnOp;
#[doc = include_str!("../../../docs/how-to/own-optimizer.md")]
struct OwnOptimizer;
#[doc = include_str!("../../../docs/how-to/placement.md")]
struct Placement;
#[doc = include_str!("../../../docs/how-to/question-answering.md")]
struct QuestionAnswering;
#[doc = include_str!("../../../docs/how-to/runs.md")]
struct Runs;
#[doc = include_str!("../../../docs/reference/tensors.md")]
struct Tensors;
#[doc = include_str!("../../../docs/how-to/several-gpus.md")]
struct SeveralGpus;
#[doc = include_str!("../../../docs/how-to/tables.md")]
struct Tables;
#[doc = include_str!("../../../docs/how-to/tag.md")]
struct Tag;
#[doc = include_str!("../../../docs/how-to/training.md")]
struct Training;
#[doc = include_str!("../../../docs/how-to/translation.md")]
struct Translation;
#[doc = include_str!("../../../docs/reference/attention.md")]
struct Attention;
#[doc = include_str!("../../../docs/reference/convolutions.md")]
struct Convolutions;
#[doc = include_str!("../../../docs/reference/decoders.md")]
struct Decoders;
#[doc = include_str!("../../../docs/reference/pretrained-decoders.md")]
struct PretrainedDecoders;
#[doc = include_str!("../../../docs/reference/image-models.md")]
struct ImageModels;
#[doc = include_str!("../../../docs/reference/hub.md")]
struct Hub;
#[cfg(feature = "cli")]
#[doc = include_str!("../../../docs/reference/flags.md")]
struct Flags;
