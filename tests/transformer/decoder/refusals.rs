use tealight::AttentionOptions;
use tealight::prelude::*;

use crate::support::*;

#[test]
fn wrong_options_and_shapes_are_named() -> Result<()> {
    on_every_device(|device| {
        let (x, options) = (sequences(1, &[3, 2], 8, device)?, AttentionOptions::new(4));
        let attend = |options| x.attention(&x, &x, options);
        assert_refused(
            attend(options.key_value_heads(3)),
            &["key and value heads", "4 query heads"],
        );
        assert_refused(attend(options.key_value_heads(0)), &["key and value heads"]);
        assert_refused(attend(options.key_value_heads(2)), &["2 heads of 2", "keys [5, 8]"]);
        assert_refused(attend(options.window(0)), &["window"]);
        assert_refused(attend(options.scale(f32::NAN)), &["scale"]);
        for shape in [&[3, 3, 3][..], &[2, 3], &[2], &[3, 1, 1, 3], &[], &[1, 1, 1, 3, 3]] {
            let outcome = x.attention_with_bias(&x, &x, &random(1, shape, device)?, options);
            assert_refused(outcome, &["[2, 4, 3, 3]", &format!("{shape:?}")]);
        }
        let as_heads = random(1, &[2, 3, 3], device)?.with_rows(Rows::examples(2))?;
        let outcome = x.attention_with_bias(&x, &x, &as_heads, AttentionOptions::new(2));
        assert_refused(outcome, &["needs all four"]);

        let rotary = || RotaryOptions::new(4);
        assert_refused(x.rotary(&RotaryOptions::new(6)), &["[5, 8]", "heads of 6"]);
        assert_refused(x.rotary(&RotaryOptions::new(0)), &["heads of 0"]);
        assert_refused(x.rotary(&rotary().partial(3)), &["rotary width", "even"]);
        assert_refused(x.rotary(&rotary().partial(6)), &["rotary width", "4 features"]);
        assert_refused(x.rotary(&rotary().base(0.0)), &["base"]);
        assert_refused(x.rotary(&rotary().frequencies([1.0])), &["frequencies", "2"]);
        assert_refused(x.rotary_from(&rotary(), &[1]), &["1 starts", "2 sequences"]);
        assert_refused(x.rotary_from(&rotary(), &[0, usize::MAX]), &["position"]);

        let layer = |layer: GroupedQueryAttention| prepared(layer, device)?.forward(&x);
        assert_refused(layer(GroupedQueryAttention::new(8, 3, 3)), &["head_width"]);
        assert_refused(layer(GroupedQueryAttention::new(8, 0, 0)), &["0 heads"]);
        assert_refused(
            layer(GroupedQueryAttention::new(8, 1, 1).rotary(rotary())),
            &["heads of 8", "heads of 4"],
        );
        Ok(())
    })
}

#[test]
fn a_cache_refuses_what_would_give_another_result() -> Result<()> {
    on_every_device(|device| {
        let (x, options) = (sequences(1, &[3, 2], 8, device)?, AttentionOptions::new(2).causal());
        let mut cache = KvCache::new();
        assert_refused(
            cache.attend(&x.tracked()?, &x, &x, options),
            &["gradients", "Pass::inference"],
        );
        let both_ways = prepared(GroupedQueryAttention::new(8, 2, 2), device)?;
        assert_refused(both_ways.attend(&x, None, Some(&mut cache)), &["causal"]);
        assert_refused(KvCache::with_capacity(usize::MAX).attend(&x, &x, &x, options), &["limit"]);
        cache.attend(&x, &x, &x, options)?;

        let [one, narrow, swapped] = [(&[5][..], 8), (&[3, 2], 4), (&[2, 3], 8)]
            .map(|(lengths, width)| sequences(1, lengths, width, device).unwrap());
        assert_refused(cache.attend(&one, &one, &one, options), &["2 sequences", "given 1"]);
        assert_refused(cache.attend(&narrow, &narrow, &narrow, options), &["[2, 3, 8]", "[5, 4]"]);
        assert_refused(cache.attend(&x, &swapped, &swapped, options), &["[3, 2]", "[2, 3]"]);
        let half = Pass::inference().precision(Precision::MixedF16);
        assert_refused(half.run(|| cache.attend(&x, &x, &x, options)), &["one precision"]);
        assert_refused(
            cache.attend_with_bias(&x, &x, &x, &random(1, &[3, 6], device)?, options),
            &["[2, 2, 6, 6]"],
        );
        assert_refused(cache.select(&[2]), &["sequence 2 of 2"]);
        assert_refused(cache.truncate(&[3, 3]), &["[3, 2]", "[3, 3]"]);
        assert_eq!(cache.lengths(), [3, 2]);
        Ok(())
    })
}
