// One time step of an LSTM or a GRU, forward and backward.
//
// A step is small, so memory latency bounds it, not bandwidth. Each thread therefore takes a single
// unit. The type is chosen outside the loop, so that no branch separates a thread's reads.
#include "grid.cuh"

struct Step {
    u64 rows, width;
    Type type;
    // Null, or where the next product's left operand is written too.
    void* relay;
};

// A step's arguments. In a graph they are in a table, so that the graph serves every batch.
template <class Arguments>
struct Launch {
    const Arguments* in_table;
    Arguments direct;

    __device__ Arguments read() const {
        Arguments arguments = direct;
        if (in_table) arguments = *in_table;
        return arguments;
    }
};

template <Type TYPE>
struct Stored {
    __device__ static float read(const void* data, u64 offset) {
        if (TYPE == Type::F32) return data ? static_cast<const float*>(data)[offset] : 0;
        return widen(data ? static_cast<const u16*>(data)[offset] : 0, TYPE);
    }

    __device__ static void write(void* data, u64 offset, float value) {
        if (TYPE == Type::F32) static_cast<float*>(data)[offset] = value;
        else static_cast<u16*>(data)[offset] = narrow(value, TYPE);
    }
};

// One unit of one sequence. Arrays that are absent read as zeros.
template <int GATES, Type TYPE>
struct Unit {
    u64 row, column, width;

    __device__ u64 state_offset() const { return row * width + column; }
    __device__ u64 bias_offset(int gate) const { return gate * width + column; }
    __device__ u64 gate_offset(int gate) const { return row * GATES * width + bias_offset(gate); }

    __device__ float read(const float* state) const { return state ? state[state_offset()] : 0; }
    __device__ float read(const void* state) const {
        return Stored<TYPE>::read(state, state_offset());
    }
    __device__ float read(const void* gates, int gate) const {
        return Stored<TYPE>::read(gates, gate_offset(gate));
    }

    __device__ void write(float* state, float value) const { state[state_offset()] = value; }
    __device__ void write(void* state, float value) const {
        Stored<TYPE>::write(state, state_offset(), value);
    }
    __device__ void write(void* gates, const float (&values)[GATES]) const {
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            Stored<TYPE>::write(gates, gate_offset(gate), values[gate]);
        }
    }
};

template <int GATES, Type TYPE, class Visit>
__device__ inline void for_each_unit_of(Step step, Visit visit) {
    for_each_piece<1>(step.rows, step.width, [&](u64 row, u64 column, int) {
        visit(Unit<GATES, TYPE>{row, column, step.width});
    });
}

template <int GATES, class Visit>
__device__ inline void for_each_unit(Step step, Visit visit) {
    switch (step.type) {
        case Type::F32: return for_each_unit_of<GATES, Type::F32>(step, visit);
        case Type::F16: return for_each_unit_of<GATES, Type::F16>(step, visit);
        case Type::BF16: return for_each_unit_of<GATES, Type::BF16>(step, visit);
    }
}

struct GateInputs {
    void* gates;
    const float *recurrent, *input_bias, *hidden_bias;

    template <class Place>
    __device__ float from_input(Place unit, int gate) const {
        return unit.read(gates, gate) + input_bias[unit.bias_offset(gate)];
    }

    template <class Place>
    __device__ float from_hidden(Place unit, int gate) const {
        float product = recurrent ? recurrent[unit.gate_offset(gate)] : 0;
        return product + hidden_bias[unit.bias_offset(gate)];
    }

    template <class Place>
    __device__ float sum(Place unit, int gate) const {
        return from_input(unit, gate) + from_hidden(unit, gate);
    }
};

__device__ inline float sigmoid_slope(float output) { return output * (1 - output); }
__device__ inline float tanh_slope(float output) { return 1 - output * output; }

struct LstmStep {
    Step step;
    GateInputs inputs;
    const float* previous_cell;
    float* cell;
    void* hidden;
};

KERNEL lstm_step(Launch<LstmStep> launch) {
    LstmStep args = launch.read();
    for_each_unit<4>(args.step, [&](auto unit) {
        float previous_cell = unit.read(args.previous_cell);
        float sums[] = {args.inputs.sum(unit, 0), args.inputs.sum(unit, 1),
                        args.inputs.sum(unit, 2), args.inputs.sum(unit, 3)};

        float input = sigmoid(sums[0]), forget = sigmoid(sums[1]);
        float candidate = tanhf(sums[2]), output = sigmoid(sums[3]);
        float cell = forget * previous_cell + input * candidate;
        unit.write(args.inputs.gates, {input, forget, candidate, output});
        unit.write(args.cell, cell);
        float hidden = output * tanhf(cell);
        unit.write(args.hidden, hidden);
        if (args.step.relay) unit.write(args.step.relay, hidden);
    });
}

struct LstmStepBackward {
    Step step;
    void* gates;
    const float *previous_cell, *cell;
    const void* output_gradient;
    float *hidden_gradient, *cell_gradient;
    const void* unused;
};

KERNEL lstm_step_backward(Launch<LstmStepBackward> launch) {
    LstmStepBackward args = launch.read();
    for_each_unit<4>(args.step, [&](auto unit) {
        float input = unit.read(args.gates, 0), forget = unit.read(args.gates, 1);
        float candidate = unit.read(args.gates, 2), output = unit.read(args.gates, 3);
        float previous_cell = unit.read(args.previous_cell);
        float cell_gradient = unit.read(args.cell_gradient);
        float hidden_gradient = unit.read(args.hidden_gradient) + unit.read(args.output_gradient);

        float tanh_cell = tanhf(unit.read(args.cell));
        cell_gradient += hidden_gradient * output * tanh_slope(tanh_cell);
        float of_gates[] = {cell_gradient * candidate * sigmoid_slope(input),
                            cell_gradient * previous_cell * sigmoid_slope(forget),
                            cell_gradient * input * tanh_slope(candidate),
                            hidden_gradient * tanh_cell * sigmoid_slope(output)};
        unit.write(args.gates, of_gates);
        unit.write(args.cell_gradient, cell_gradient * forget);
        if (args.step.relay) {
            unit.write(args.step.relay, of_gates);
            unit.write(args.hidden_gradient, 0);
        }
    });
}

struct GruStep {
    Step step;
    GateInputs inputs;
    const void* previous_hidden;
    float* hidden_term;
    void* hidden;
};

KERNEL gru_step(Launch<GruStep> launch) {
    GruStep args = launch.read();
    for_each_unit<3>(args.step, [&](auto unit) {
        float previous_hidden = unit.read(args.previous_hidden);
        float sums[] = {args.inputs.sum(unit, 0), args.inputs.sum(unit, 1)};
        float from_input = args.inputs.from_input(unit, 2);
        float hidden_term = args.inputs.from_hidden(unit, 2);

        float reset = sigmoid(sums[0]), update = sigmoid(sums[1]);
        float candidate = tanhf(from_input + reset * hidden_term);
        unit.write(args.inputs.gates, {reset, update, candidate});
        unit.write(args.hidden_term, hidden_term);
        float hidden = (1 - update) * candidate + update * previous_hidden;
        unit.write(args.hidden, hidden);
        if (args.step.relay) unit.write(args.step.relay, hidden);
    });
}

struct GruStepBackward {
    Step step;
    void *gates, *recurrent_gradient;
    const void* previous_hidden;
    const float* hidden_term;
    const void* output_gradient;
    float* hidden_gradient;
    const void* unused;
};

KERNEL gru_step_backward(Launch<GruStepBackward> launch) {
    GruStepBackward args = launch.read();
    for_each_unit<3>(args.step, [&](auto unit) {
        float reset = unit.read(args.gates, 0), update = unit.read(args.gates, 1);
        float candidate = unit.read(args.gates, 2), hidden_term = unit.read(args.hidden_term);
        float previous_hidden = unit.read(args.previous_hidden);
        float hidden_gradient = unit.read(args.hidden_gradient) + unit.read(args.output_gradient);

        float of_candidate = hidden_gradient * (1 - update) * tanh_slope(candidate);
        float of_update = hidden_gradient * (previous_hidden - candidate) * sigmoid_slope(update);
        float of_reset = of_candidate * hidden_term * sigmoid_slope(reset);
        unit.write(args.gates, {of_reset, of_update, of_candidate});
        float of_product[] = {of_reset, of_update, of_candidate * reset};
        unit.write(args.recurrent_gradient, of_product);
        if (args.step.relay) unit.write(args.step.relay, of_product);
        unit.write(args.hidden_gradient, hidden_gradient * update);
    });
}
