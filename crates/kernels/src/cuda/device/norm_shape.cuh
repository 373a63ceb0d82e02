// The sizes of a batch norm or a group norm. A set is the planes that share a mean and a variance.
#pragma once

#include "floats.cuh"

struct NormShape {
    u64 examples, channels, plane, set_examples, set_channels;

    __device__ u64 planes() const { return examples * channels; }

    __device__ u64 set_of(u64 example, u64 channel) const {
        return example / set_examples * (channels / set_channels) + channel / set_channels;
    }
};
