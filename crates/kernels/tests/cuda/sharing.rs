//! Shapes at which kernels change how their threads share the work, compared with plain loops.

use tealight_kernels::*;

use crate::process::{is_alone, output_alone};
use crate::support::{get, put, random, random_whole};

fn reduced(
    gpu: &Backend,
    reduction: Reduction,
    shape: [usize; 3],
    values: &[f32],
) -> Result<Vec<f32>> {
    let input = put(gpu, values)?;
    let mut result = gpu.allocate(DType::F32, shape[0] * shape[2])?;
    let out = result.view_mut();
    gpu.reduce(Reduce { reduction, shape, input: input.view(), out, accumulate: false })?;
    get(gpu, &result)
}

/// The sum of losses, and the number of rows whose best class is their label.
fn softmax_totals(gpu: &Backend, logits: &[f32], labels: &[u32]) -> Result<Vec<f32>> {
    let classes = logits.len() / labels.len();
    let mut running = gpu.allocate(DType::F32, labels.len() * RUNNING_WIDTH)?;
    let mut totals = gpu.allocate(DType::F32, 2)?;
    let (mut logits, labels) = (put(gpu, logits)?, put(gpu, labels)?);
    let labels = labels.view();
    let tile = LogitTile {
        logits: logits.view_mut(),
        classes,
        first_class: 0,
        bias: None,
        labels,
        smoothing: Default::default(),
    };
    gpu.softmax_tile(SoftmaxTile { tile, running: running.view_mut() })?;
    let running = running.view();
    gpu.softmax_totals(SoftmaxTotals {
        running,
        labels,
        weights: None,
        totals: totals.view_mut(),
    })?;
    get(gpu, &totals)
}

#[test]
fn every_arrangement_of_a_fold_counts_each_element_once() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let shared_by_blocks = [[1, 100_003, 1], [3, 20_001, 1], [1, 1500, 70], [2, 9001, 3]];
    let several_to_a_block = [[1000, 3, 1], [37, 100, 1], [5, 2, 1001], [9, 50, 13]];
    for shape @ [outer, len, inner] in [shared_by_blocks, several_to_a_block].concat() {
        let values = random_whole(1, outer * len * inner);
        let folded = |fold: fn(f32, f32) -> f32| -> Vec<f32> {
            let line =
                |at: usize| values[at / inner * len * inner + at % inner..].iter().step_by(inner);
            (0..outer * inner).filter_map(|at| line(at).take(len).copied().reduce(fold)).collect()
        };

        assert_eq!(
            reduced(&gpu, Reduction::Sum, shape, &values)?,
            folded(|x, y| x + y),
            "{shape:?}"
        );
        assert_eq!(reduced(&gpu, Reduction::Max, shape, &values)?, folded(f32::max), "{shape:?}");
    }
    Ok(())
}

#[test]
fn blocks_that_share_a_row_agree_on_its_loss_and_its_first_best_class() -> Result<()> {
    const CLASSES: usize = 200_001;
    let mut logits = random(2, 2 * CLASSES);
    for row in logits.chunks_mut(CLASSES) {
        (row[70_001], row[CLASSES - 1]) = (9.0, 9.0);
    }
    let loss =
        |row: &[f32]| row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() - 9.0;
    let expected: f64 = logits.chunks(CLASSES).map(loss).sum();

    let totals = softmax_totals(&Backend::cuda(0)?, &logits, &[70_001, 70_001])?;

    assert!((f64::from(totals[0]) - expected).abs() < 1e-5, "{totals:?} for {expected}");
    assert_eq!(totals[1], 2.0);
    Ok(())
}

#[test]
fn the_order_in_which_blocks_finish_changes_no_bit() -> Result<()> {
    if is_alone() {
        let (gpu, values) = (Backend::cuda(0)?, random(3, 120_000));
        let results = [
            reduced(&gpu, Reduction::Sum, [1, 120_000, 1], &values)?,
            reduced(&gpu, Reduction::Sum, [1, 3000, 40], &values)?,
            softmax_totals(&gpu, &values, &[5, 50_000])?,
            softmax_totals(&gpu, &values, &[1; 20_000])?,
        ];
        println!("<{results:?}>");
        return Ok(());
    }
    // A real card ignores the setting, and varies the order by itself.
    let [lazy, eager] = ["lazy", "eager"].map(|order| output_alone(&[("CUDA_EMU_ORDER", order)]));

    let [lazy, eager] = [&lazy, &eager].map(|output| output.split(['<', '>']).nth(1).unwrap());
    assert_eq!(lazy, eager);
    Ok(())
}

#[test]
fn a_transpose_in_bands_reaches_every_element() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let shape @ [first, second, third] = [13, 3, 21];
    let values = random(4, first * second * third);
    let (source, mut result) = (put(&gpu, &values)?, gpu.allocate(DType::F32, values.len())?);

    gpu.copy(StridedCopy {
        shape: &shape,
        source: Strided { data: source.view(), strides: &[1, first, first * second] },
        out: result.view_mut(),
        out_strides: &[second * third, third, 1],
        accumulate: false,
    })?;

    for (at, value) in get(&gpu, &result)?.into_iter().enumerate() {
        let (i, j, k) = (at / third / second, at / third % second, at % third);
        assert_eq!(value, values[i + first * (j + second * k)]);
    }
    Ok(())
}

#[test]
fn threads_come_round_again_when_the_grid_is_full() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    // With a bias of one column, each element is an item of its own.
    let values = random_whole(5, 2_200_000);
    let (mut buffer, bias) = (put(&gpu, &values)?, put(&gpu, &[1.0f32])?);

    let (function, bias) = (Function::IDENTITY, Some(bias.view()));
    gpu.unary(Unary { function, input: None, bias, out: buffer.view_mut() })?;

    assert!(get(&gpu, &buffer)?.into_iter().eq(values.into_iter().map(|value| value + 1.0)));
    Ok(())
}

#[test]
fn a_long_sum_of_squares_counts_each_element_once() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    // Each thread comes round twice, and the second round is cut short in the middle of a quad.
    let values = random_whole(6, 700_003);
    let (tensor, mut parts) = (put(&gpu, &values)?, gpu.allocate(DType::F32, PARTIAL_SUMS)?);

    gpu.sum_squares(SumSquares { tensors: &[tensor.view()], out: parts.view_mut() })?;

    let expected: f64 = values.iter().map(|&value| f64::from(value * value)).sum();
    assert_eq!(get(&gpu, &parts)?.into_iter().map(f64::from).sum::<f64>(), expected);
    Ok(())
}

#[test]
#[ignore = "needs 9 GiB on the card"]
fn offsets_reach_past_four_billion_elements() -> Result<()> {
    const WIDTH: usize = 4;
    const LAST_ROW: usize = 1 << 30;
    let gpu = Backend::cuda(0)?;
    let mut table = gpu.allocate(DType::F16, (LAST_ROW + 1) * WIDTH)?;
    let values = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let (source, indices) = (put(&gpu, &values)?, put(&gpu, &[0, LAST_ROW as u32])?);
    let mut rows = gpu.allocate(DType::F32, values.len())?;

    // In 32 bits, the last row's offset would wrap round to the first's.
    gpu.copy(StridedCopy {
        shape: &[2, WIDTH],
        source: Strided { data: source.view(), strides: &[WIDTH, 1] },
        out: table.view_mut(),
        out_strides: &[LAST_ROW * WIDTH, 1],
        accumulate: false,
    })?;
    let (table, indices) = (table.view(), indices.view());
    gpu.gather_rows(GatherRows { width: WIDTH, table, indices, out: rows.view_mut() })?;

    assert_eq!(get(&gpu, &rows)?, values);
    Ok(())
}
