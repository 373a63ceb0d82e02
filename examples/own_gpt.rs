//! A small decoder and an optimizer of one's own. The shared flags give both a budget and checkpoints.

use std::io::{Write, stdout};

use tealight::cli;
use tealight::data::Vocabulary;
use tealight::models::{Generator, Sampling};
use tealight::prelude::*;

const WIDTH: usize = 64;
const TOKENIZER_FILE: &str = "tokenizer.json";

/// Trains a small GPT with Muon on the lines of a text, and continues a prompt.
#[derive(clap::Parser)]
struct Arguments {
    /// Continue this text, after training or with --model. Default: "the", for the built-in story
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Draw the words at this temperature
    #[arg(long, value_name = "X", default_value_t = 0.7)]
    temperature: f64,
    #[command(flatten)]
    flags: cli::Flags,
}

#[derive(Module)]
struct GptBlock {
    norms: [RmsNorm; 2],
    attention: GroupedQueryAttention,
    feed_forward: GatedFeedForward,
}

impl GptBlock {
    fn new(dropout: f32) -> Self {
        let attention = GroupedQueryAttention::new(WIDTH, 4, 2).causal().dropout(dropout);
        Self {
            norms: [RmsNorm::new(WIDTH), RmsNorm::new(WIDTH)],
            attention: attention.rotary(RotaryOptions::new(WIDTH / 4)),
            feed_forward: GatedFeedForward::new(WIDTH, 3 * WIDTH),
        }
    }

    fn run(&self, x: &Tensor, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let x = x.add(&self.attention.attend(&self.norms[0].forward(x)?, None, cache)?)?;
        x.add(&self.feed_forward.forward(&self.norms[1].forward(&x)?)?)
    }
}

impl Layer for GptBlock {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.run(x, None)
    }
}

#[derive(Module)]
struct Gpt {
    embedding: Embedding,
    /// In a `Block`, the planner may recompute or offload a layer.
    blocks: [Block<GptBlock>; 2],
    norm: RmsNorm,
    head: SoftmaxHead,
}

impl Gpt {
    fn new(words: usize, dropout: f32) -> Self {
        let embedding = Embedding::new(words, WIDTH);
        let blocks = [(); 2].map(|()| Block::new(GptBlock::new(dropout)));
        Self {
            head: SoftmaxHead::tied_to(&embedding),
            embedding,
            blocks,
            norm: RmsNorm::new(WIDTH),
        }
    }

    fn continue_ids(&self, prompt: Vec<u32>, sampling: Sampling) -> Result<Vec<u32>> {
        let generator =
            Generator::new(sampling, 20).suppress_ids([Vocabulary::PADDING, Vocabulary::UNKNOWN]);
        let mut caches = [KvCache::new(), KvCache::new()];
        let new_ids = generator.generate(&[prompt], |prefixes| {
            let mut x = self.embedding.forward(&prefixes.new_ids()?)?;
            for (block, cache) in self.blocks.iter().zip(&mut caches) {
                x = block.module().run(&x, Some(cache))?;
            }
            self.head.forward(&self.norm.forward(&x)?)
        })?;
        Ok(new_ids.concat())
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self
            .blocks
            .iter()
            .try_fold(self.embedding.forward(ids)?, |x, block| block.forward(&x))?;
        self.head.forward(&self.norm.forward(&x)?)
    }
}

/// Momentum, made nearly orthogonal by five Newton-Schulz steps. For matrices only.
struct Muon;

impl UpdateRule for Muon {
    fn name(&self) -> &str {
        "Muon"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![shape.to_vec()]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        state[0] = state[0].scale(0.95)?.add(&update.gradient)?;
        // The Gram matrix is that of the shorter side.
        let is_tall = state[0].shape()[0] > state[0].shape()[1];
        let turned = |x: &Tensor| if is_tall { x.transpose(0, 1) } else { Ok(x.clone()) };
        let norm = state[0].mul(&state[0])?.sum_all()?.sqrt()?;
        let mut x = turned(&state[0].div(&norm.affine(1.0, 1e-7)?)?)?;
        for _ in 0..5 {
            let gram = x.matmul(&x.transpose(0, 1)?)?;
            let factor = gram.scale(-4.775)?.add(&gram.matmul(&gram)?.scale(2.0315)?)?;
            x = x.scale(3.4445)?.add(&factor.matmul(&x)?)?;
        }
        update.descend(&turned(&x)?)
    }
}

fn run(Arguments { prompt, temperature, flags }: Arguments) -> Result<()> {
    if flags.is_synthetic() {
        return Err(Error::other("own_gpt has no synthetic data: leave --synthetic out"));
    }
    let saved = flags.model_file(TOKENIZER_FILE)?.map(WordTokenizer::load).transpose()?;
    let reader = TextCorpus::builder().vocabulary_limit(flags.vocabulary_size());
    let reader = saved.iter().fold(reader, |reader, saved| reader.tokenizer(saved));
    let files = flags.files().unwrap_or_else(|| Files::from_text(include_str!("data/story.txt")));
    let corpus = flags.should_fit(prompt.is_some())?.then(|| reader.open(files)).transpose()?;
    let tokenizer = corpus.as_ref().map(TextCorpus::tokenizer).or(saved.as_ref());
    let tokenizer = tokenizer.ok_or_else(|| Error::other("--model has no tokenizer"))?;

    let model = Gpt::new(tokenizer.vocabulary().len(), flags.dropout().unwrap_or(0.1));
    flags.load(&model)?;
    let prompt = prompt.or_else(|| flags.files().is_none().then(|| "the".into()));
    let sampling = Sampling::temperature(temperature).seed(flags.seed());
    if let Some(prompt) = &prompt {
        // A prompt that cannot work is refused now, and not after training.
        sampling.continue_text(&model, tokenizer, prompt, 0)?;
    }

    let matrices =
        ParameterGroup::matching(|name, own| name.starts_with("blocks") && own.shape().len() == 2);
    let trainer =
        Trainer::new(&model, AdamW::new(3e-3)).group(matrices, Algorithm::custom(Muon, 0.02));
    let mut trainer = flags.configure(trainer.batch_size(32).clip_norm(1.0));
    if let Some(corpus) = &corpus {
        let (train, mut validation) = corpus.next_word().split(flags.validation_fraction());
        if let Some(files) = flags.validation_files() {
            validation = TextCorpus::builder().tokenizer(tokenizer).open(files)?.next_word();
        }
        trainer = trainer.validation(&validation);
        let job = cli::Job::new(&train).epochs(4).data_summary(corpus.summary()).perplexity();
        flags.fit(
            &mut trainer,
            job.save(|folder| Ok(tokenizer.save(folder.join(TOKENIZER_FILE))?)),
        )?;
    }
    if let Some(prompt) = &prompt {
        let ids =
            trainer.inference()?.run(|| model.continue_ids(tokenizer.encode(prompt), sampling))?;
        writeln!(stdout(), "{}", WordTokenizer::join(prompt, &tokenizer.decode(&ids)))?;
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    cli::main(run)
}
