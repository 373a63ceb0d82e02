"""The two LSTM workloads in Keras on TensorFlow, on the CPU, with integer labels."""

import keras
import tensorflow
from keras import layers
from workloads import CONTEXT_WORDS, SOURCE_CHARACTERS, TARGET_CHARACTERS, Batch, Job, Step

VERSION = f"{keras.__version__} on TensorFlow {tensorflow.__version__}"
POLICIES = {"f32": "float32", "f16": "mixed_float16", "bf16": "mixed_bfloat16"}


def text_lstm(vocabulary: int, context: int = CONTEXT_WORDS) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((context,), dtype="int32"),
            layers.Embedding(vocabulary, 256),
            layers.LSTM(256, return_sequences=True),
            layers.Dropout(0.2),
            layers.LSTM(512),
            layers.Dropout(0.2),
            layers.Dense(vocabulary, dtype="float32"),
        ]
    )


def seq2seq_lstm(vocabulary: int) -> keras.Model:
    ids = keras.Input((SOURCE_CHARACTERS + TARGET_CHARACTERS,), dtype="int32")
    characters = keras.ops.one_hot(ids, vocabulary)
    _, *state = layers.LSTM(256, return_state=True)(characters[:, :SOURCE_CHARACTERS])
    decoder = layers.LSTM(256, return_sequences=True)
    hidden = decoder(characters[:, SOURCE_CHARACTERS:], initial_state=state)
    return keras.Model(ids, layers.Dense(vocabulary, dtype="float32")(hidden))


def compile_model(model: keras.Model, optimizer: keras.Optimizer, uses_xla: bool) -> None:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer=optimizer, loss=loss, jit_compile=uses_xla)


def build_step(job: Job) -> Step:
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(POLICIES[job.precision])
    is_text = job.workload == "text_lstm"
    model = text_lstm(job.vocab) if is_text else seq2seq_lstm(job.vocab)
    optimizer = keras.optimizers.Adam(1e-3) if is_text else keras.optimizers.RMSprop(1e-3)
    compile_model(model, optimizer, job.compile)

    def step(rows: Batch) -> float:
        labels = rows[:, CONTEXT_WORDS] if is_text else rows[:, SOURCE_CHARACTERS + 1 :]
        model.reset_metrics()
        return float(model.train_on_batch(rows[:, :-1].astype("int32"), labels))

    return step
