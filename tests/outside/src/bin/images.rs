//! Classifies grey images of 8 × 8 pixels, with a convolution.
//! Each line of the file is 64 pixels from 0 to 16 and a class from 0 to 9, between commas.

use tealight::prelude::*;

fn main() -> Result<()> {
    let path = std::env::args().nth(1).unwrap_or("images.csv".into());
    let images = Lines::builder().open(path, |line| {
        let (pixels, class) = line.rsplit_once(',').ok_or("there is no comma")?;
        let pixels = pixels.split(',').map(|pixel| pixel.parse().map(|grey: f32| grey / 16.0));
        let pixels = pixels.collect::<Result<Vec<_>, _>>()?;
        Ok(Example::new(Field::shaped(pixels, &[1, 8, 8])?, Field::id(class.parse()?)))
    })?;
    let (train, validation) = images.examples().split(0.2);

    let model = Sequential::new()
        .add(Conv2d::new(1, 8, 3).same_padding())
        .add(Lambda::new(Tensor::relu))
        .add(AvgPool2d::new(2))
        .add(Flatten::new())
        .add(Dropout::new(0.1))
        .add(SoftmaxHead::new(8 * 4 * 4, 10));
    let mut trainer = Trainer::new(&model, Adam::new(1e-2)).validation(&validation);
    println!("{}", trainer.summary());
    trainer.fit(&train, 30)?;
    println!("{}", trainer.evaluate(&validation)?);
    model.save("images.safetensors")
}
