// cuRAND's host interface. The distributions match NVIDIA's, but the sequences do not.
#include <random>

#include "emu.h"

using namespace emu;

constexpr int LENGTH_NOT_MULTIPLE = 105, LAUNCH_FAILURE = 201;

struct Generator {
    std::mt19937_64 engine;
    CUstream stream;
};

template <class T, class F>
static int generate(Generator* generator, u64 out, size_t count, F sample) {
    LOCK;
    CUstream stream = generator->stream;
    if (find_stream(&stream)) return LAUNCH_FAILURE;
    count_launch(stream, "launches");
    enqueue(stream, {[=, engine = std::mt19937_64(generator->engine())]() mutable {
                activity = "cuRAND";
                std::generate_n((T*)resolve(out, count * sizeof(T), stream->device->index), count,
                                [&] { return sample(engine); });
            }});
    return 0;
}

template <class T>
static int uniform(Generator* generator, u64 out, size_t count) {
    return generate<T>(generator, out, count, [](auto& engine) {
        return 1 - std::generate_canonical<double, 53>(engine);
    });
}

template <class T>
static int normal(Generator* generator, u64 out, size_t count, T mean, T deviation) {
    return count % 2
               ? LENGTH_NOT_MULTIPLE
               : generate<T>(generator, out, count, std::normal_distribution<T>(mean, deviation));
}

API int curandCreateGenerator(Generator** out, int) { return *out = new Generator{}, 0; }
API int curandDestroyGenerator(Generator* g) { return delete g, 0; }
API int curandSetStream(Generator* g, CUstream stream) { return g->stream = stream, 0; }
API int curandSetPseudoRandomGeneratorSeed(Generator* g, u64 seed) {
    return g->engine.seed(seed), 0;
}
API int curandGenerateUniform(Generator* g, u64 out, size_t n) { return uniform<float>(g, out, n); }
API int curandGenerateUniformDouble(Generator* g, u64 out, size_t n) {
    return uniform<double>(g, out, n);
}
API int curandGenerateNormal(Generator* g, u64 out, size_t n, float mean, float sd) {
    return normal(g, out, n, mean, sd);
}
API int curandGenerateNormalDouble(Generator* g, u64 out, size_t n, double mean, double sd) {
    return normal(g, out, n, mean, sd);
}
