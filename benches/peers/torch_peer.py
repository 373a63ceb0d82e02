"""The workloads as a careful PyTorch user writes them: fused optimizers and integer labels."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, embedding, linear, one_hot
from torch.optim import Optimizer
from workloads import (
    CONTEXT_WORDS,
    IMAGE_SIDE,
    QUESTION_TOKENS,
    SENTENCE_TOKENS,
    SOURCE_CHARACTERS,
    Batch,
    Job,
    Step,
)

VERSION = str(torch.__version__)
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class TextLstm(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 256, sparse=True)
        self.first = nn.LSTM(256, 256, batch_first=True)
        self.second = nn.LSTM(256, 512, batch_first=True)
        self.head = nn.Linear(512, vocabulary)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = dropout(self.first(self.embedding(rows[:, :CONTEXT_WORDS]))[0], 0.2)
        last = dropout(self.second(hidden)[0][:, -1], 0.2)
        return cross_entropy(self.head(last), rows[:, CONTEXT_WORDS])

    def optimizers(self) -> list[Optimizer]:
        table = self.embedding.weight
        dense = [parameter for parameter in self.parameters() if parameter is not table]
        return [torch.optim.Adam(dense, 1e-3, fused=True), torch.optim.SparseAdam([table], 1e-3)]


class Seq2SeqLstm(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.encoder = nn.LSTM(vocabulary, 256, batch_first=True)
        self.decoder = nn.LSTM(vocabulary, 256, batch_first=True)
        self.head = nn.Linear(256, vocabulary)

    def forward(self, rows: Tensor) -> Tensor:
        characters = one_hot(rows, self.vocabulary).float()
        _, state = self.encoder(characters[:, :SOURCE_CHARACTERS])
        hidden, _ = self.decoder(characters[:, SOURCE_CHARACTERS:-1], state)
        labels = rows[:, SOURCE_CHARACTERS + 1 :]
        return cross_entropy(self.head(hidden).flatten(0, 1), labels.flatten())

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.RMSprop(self.parameters(), 1e-3, alpha=0.9, eps=1e-7)]


class DistilBertQa(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        # Imported here, or its memory would count against the other workloads.
        from transformers import DistilBertConfig, DistilBertForQuestionAnswering

        super().__init__()
        self.model = DistilBertForQuestionAnswering(DistilBertConfig(vocab_size=vocabulary))

    def forward(self, rows: Tensor) -> Tensor:
        ids, start, end = rows[:, :QUESTION_TOKENS], rows[:, -2], rows[:, -1]
        loss: Tensor = self.model(input_ids=ids, start_positions=start, end_positions=end).loss
        return loss

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.AdamW(self.parameters(), 5e-5, fused=True)]


class TransformerMt(nn.Module):
    """The base Transformer, pre-norm, with one table for both embeddings and the head."""

    WIDTH = 512

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(vocabulary, self.WIDTH) / self.WIDTH**0.5)
        self.stacks = nn.Transformer(self.WIDTH, batch_first=True, norm_first=True)
        frequencies = 10_000 ** -(torch.arange(0, self.WIDTH, 2) / self.WIDTH)
        phases = torch.outer(torch.arange(SENTENCE_TOKENS), frequencies)
        self.positions = nn.Buffer(torch.hstack([phases.sin(), phases.cos()]))
        self.future = nn.Buffer(nn.Transformer.generate_square_subsequent_mask(SENTENCE_TOKENS))

    def embedded(self, ids: Tensor) -> Tensor:
        return dropout(embedding(ids, self.table) * self.WIDTH**0.5 + self.positions, 0.1)

    def forward(self, rows: Tensor) -> Tensor:
        source, target = rows[:, :SENTENCE_TOKENS], rows[:, SENTENCE_TOKENS:]
        hidden = self.stacks(
            self.embedded(source),
            self.embedded(target[:, :-1]),
            tgt_mask=self.future,
            tgt_is_causal=True,
        )
        logits = linear(hidden.flatten(0, 1), self.table)
        return cross_entropy(logits, target[:, 1:].flatten(), label_smoothing=0.1)

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.Adam(self.parameters(), 1e-4, betas=(0.9, 0.98), fused=True)]


class LmFinetune(nn.Module):
    """A frozen decoder with the sizes of SmolLM2-135M, and LoRA on its blocks' linear layers."""

    def __init__(self, vocabulary: int) -> None:
        # Imported here, or their memory would count against the other workloads.
        import peft
        import transformers

        super().__init__()
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
        heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
        config = transformers.LlamaConfig(
            vocab_size=vocabulary, tie_word_embeddings=True, **sizes, **heads
        )
        adapters = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        self.model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapters)

    def forward(self, rows: Tensor) -> Tensor:
        logits = self.model(input_ids=rows[:, :-1], use_cache=False).logits
        return cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    def optimizers(self) -> list[Optimizer]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.AdamW(trained, 2e-4, fused=True)]


class ImageClassifier(nn.Module):
    """ResNet-18 on the same random pictures in each step, in PyTorch's fastest layout."""

    images: Tensor

    def __init__(self, classes: int, batch_size: int) -> None:
        import transformers

        super().__init__()
        sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": classes}
        config = transformers.ResNetConfig(layer_type="basic", **sizes)
        self.register_buffer("images", torch.randn(batch_size, 3, IMAGE_SIDE, IMAGE_SIDE))
        self.model = transformers.ResNetForImageClassification(config)
        self.to(memory_format=torch.channels_last)

    def forward(self, rows: Tensor) -> Tensor:
        return cross_entropy(self.model(self.images[: len(rows)]).logits, rows[:, 0])

    def optimizers(self) -> list[Optimizer]:
        return [torch.optim.AdamW(self.parameters(), 1e-3, fused=True)]


MODELS: dict[str, type[TextLstm | Seq2SeqLstm | DistilBertQa | TransformerMt | LmFinetune]] = {
    "text_lstm": TextLstm,
    "seq2seq_lstm": Seq2SeqLstm,
    "distilbert_qa": DistilBertQa,
    "transformer_mt": TransformerMt,
    "lm_finetune": LmFinetune,
}


def build_step(job: Job) -> Step:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    device = torch.device(job.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif job.precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        # On such a CPU, autocast would ask oneDNN for an LSTM that it does not have.
        torch.backends.mkldnn.enabled = False
    model = (
        ImageClassifier(job.vocab, job.batch_size)
        if job.workload == "image_classifier"
        else MODELS[job.workload](job.vocab)
    )
    model.to(device).train()
    if job.workload == "lm_finetune":
        # Nothing updates the frozen weights, so they need no float32 copy for autocast to convert.
        for parameter in model.parameters():
            if not parameter.requires_grad:
                parameter.data = parameter.data.to(DTYPES[job.precision])
    if job.recompute:
        model.model.gradient_checkpointing_enable()
    optimizers = model.optimizers()
    loss_of = torch.compile(model) if job.compile else model
    scaler = torch.amp.GradScaler(device.type, enabled=job.precision == "f16")

    def step(rows: Batch) -> float:
        total = torch.zeros((), device=device)
        for part in torch.from_numpy(rows).to(device).split(job.micro_batch or len(rows)):
            with torch.autocast(device.type, DTYPES[job.precision], enabled=job.precision != "f32"):
                loss = loss_of(part) * (len(part) / len(rows))
            scaler.scale(loss).backward()
            total += loss.detach()
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        return float(total.item())

    return step


def peak_gpu_bytes(job: Job) -> dict[str, int]:
    """The peak bytes of tensors, without the allocator's cache, as tealight's ledger counts."""
    return {} if job.device == "cpu" else {job.device: torch.cuda.max_memory_allocated()}
