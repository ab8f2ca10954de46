"""Calls of every function of `keras.ops` that is read, which between them vary each of its arguments.

`x` and `y` are (batch, 4, 6), and `m` an image of (batch, 4, 6, 3). `i` is like `x` with integers from 0 to 9, `b` the
same as bytes, `p` is positive, `u` lies between -1 and 1, and `n` is `x` with NaN below zero. `w(...)` is a
constant, and `corners` are those of `m`.
"""

import ast
import re

_IN_ONE_MODEL = 8  # fewer would make a failure easier to find, and the tests slower


def _calls(text, **groups):
    """Those of `text`, and of each pattern with each of its names in place of F; joined into a few for each model."""
    spelt = [re.sub(r"\bF\b", name, pattern) for pattern, names in groups.items() for name in names.split()]
    calls = list(map(ast.unparse, ast.parse(f"[{text} {', '.join(spelt)}]").body[0].value.elts))
    return [", ".join(calls[start : start + _IN_ONE_MODEL]) for start in range(0, len(calls), _IN_ONE_MODEL)]


# These leave the batch axis alone, so that a file can hold them.
WITHIN_RECORDS = _calls(
    """
    det(x[..., :4]), slogdet(x[..., 1:5]), inv(x[..., :4]), solve(x[..., :4], y), solve(x[..., :4], y[..., 0]),
    solve_triangular(p[..., :4] + 1, y, True), cholesky(x @ swapaxes(x, 1, 2), True), logdet(x @ swapaxes(x, 1, 2)),
    cholesky_inverse(p[..., :4] + 1, True), nanmedian(n, 1, True),
    nanquantile(n, 0.3, 2, "linear", True), nanpercentile(n, 70, (1, 2), "linear", True), fold(x, (3, 5), 2, 2, 1, 2),
    image.ssim(m, m * m, 2.0, 3, 1.0, 0.02, 0.04, "channels_last"), istft((x, y), 8, 3, 10, 12, "hamming", True),
    image.affine_transform(m, x[:, 0, :1] * w(8) / 50 + np.eye(3, dtype="float32").ravel()[:8], "bilinear", "constant",
    2.0, "channels_last"), image.affine_transform(m, np.float32([1, 0.2, -1, 0, 0.9, 0.5, 0, 0]), fill_mode="nearest"),
    add(b, b), b * b, b - 5, -i, abs(i - 4), i * 3 + i, i // 3, i % 4, i**2, i / 2, b / 4, sign(i - 4), square(b),
    clip(x, -1, 2), clip(i, 2, 5), clip(x, 0, float("inf")), round(x), round(x, 1), nan_to_num(n, 2.0, 3.0, 4.0),
    cast(x * 3, "int32"), cast(i, "bool"), cast(i * 50, "uint8"), saturate_cast(x * 200, "int8"), array(x, "float32"),
    convert_to_tensor(i, "float32"), x + zeros_like(x, "float32"), x * ones_like(i, "float32"),
    x + full_like(i, 2, "float32"), empty_like(x, "float32") * 0 + x, imag(x) + x, isreal(x) & (x > 0),
    where(x > y, x, 2.0), where(w(6) > 0, i, 1), select([x > 1, y > 0], [x, y], 3.0), isclose(x, y, 0.5, 0.1),
    isclose(n, n, equal_nan=True), isinf(1 / floor(x)), isposinf(1 / floor(x)), isneginf(-1 / floor(x)),
    isfinite(1 / floor(x)), isnan(n), power(p, y), 2**x, float_power(p, y), ldexp(x, i), divide_no_nan(x, floor(y)),
    heaviside(floor(x), y), fmax(n, y), fmin(y, n), logical_not(x > 0), bitwise_not(i), bitwise_invert(i),
    lgamma(x * 2), arccosh(p + 1), leaky_relu(x, 0.4), elu(x, 0.5), celu(x, 2.0), gelu(x, False), squareplus(x, 2),
    threshold(x, 0.5, -2.0), soft_shrink(x, 0.3), hard_shrink(x, 1.0), softmax(x, 1), softmax(m, (1, 3)),
    log_softmax(x, 1), glu(x, 1), sparsemax(x, 1), max(x, 1, True, 1.0), min(i, -1, False, 3), amax(x, 1, True),
    amin(x, 2, True), sum(b, 1), prod(x, 1, True, "float32"), any(x > 1, 1, True), all(x > -1, (2,), True),
    count_nonzero(floor(x), 1), average(x, 1), average(x, 2, w(6) + 3), average(x, (1, 2), p),
    moments(x, [1], True, False),
    argmax(x, 1, True), argmin(i, -1, True), nanargmax(n, 1, True), nanargmin(n, 2, True), norm(x, 1, 2, True),
    norm(x, None, (1, 2)), norm(x, float("inf"), 1), norm(x, 1, (1, 2), True), norm(x, 3, 1), cumsum(i, 1, "float32"),
    cumsum(i, 2), cumprod(x, 2, "float32"), nancumsum(n, 1, "float32"), nancumprod(n, 2, "float32"), diff(x, 2, 1),
    sort(x, 1), trapezoid(x, None, 0.5, 1), argsort(x, 1), argsort(i), top_k(x, 2, True, True),
    quantile(x, 0.3, 2, "linear", True), quantile(x, 0.3, 1, "lower"), percentile(x, 70, 2, "nearest", True),
    median(x, (1, 2), True), reshape(x, (-1, 3, 8)), reshape(relu(reshape(x, (-1, 6))), (-1, 24)),
    squeeze(expand_dims(x, (1, 3)), 1), transpose(m, (0, 3, 1, 2)), swapaxes(x, 1, 2), moveaxis(m, 1, -1),
    concatenate([x, i], 1), stack([x, y], 2), append(x, y, 2), hstack([x, y]), dstack([x, y]), column_stack([x, y]),
    split(x, [1, 4], 2), array_split(x, 4, 2), hsplit(x, 2), dsplit(x, 3), unstack(x, 4, 1), repeat(x, 2, 1),
    repeat(i, [1, 0, 2, 3], 1), tile(i, (1, 2, 3)), pad(x, [[0, 0], [1, 2], [0, 3]], "constant", 1.5),
    pad(i, [[0, 0], [1, 2], [0, 3]], "reflect"), flip(x, (1, 2)), fliplr(x), roll(x, (1, -2), (1, 2)),
    rot90(x, 1, (1, 2)), rot90(x, 3, (1, 2)), x[:, ::-1, None, 2], get_item(i, (..., 1)),
    take(x, np.array([3, -1, 0]), 2), take(w(10, 2), i - 3, 0), take_along_axis(x, i % 4 - 1, 1),
    take_along_axis(x, i[:, :1] % 6, 2), slice(x, [0, 1, 2], [-1, 2, 3]), slice_update(x, [0, 1, 2], y[:, :2, :3]),
    one_hot(i, 7, 1, "int32"), multi_hot(i[:, 0], 10, -1, "float32"), digitize(x, np.array([-1, 0, 2])),
    searchsorted(np.arange(9, dtype="int32") // 2, i, "right"), isin(i, np.array([1, 5]), False, True),
    in_top_k(i[:, 0, 0] % 6, x[:, 0], 3), diagonal(x, 1, 2, 1), trace(x, -1, 1, 2), tril(x, 1), triu(i, -1),
    unravel_index(i[:, 0, 0], (4, 3)), x @ w(6, 2), matmul(w(2, 4), x), matmul(x, w(6)), matmul(m, w(4, 3, 2)),
    einsum("bij,bkj->bki", x, y), einsum("...j,jk", x, w(6, 2)), tensordot(x, w(4, 6, 2), 2),
    tensordot(x, w(3, 4), [[1], [1]]), dot(x, w(2, 6, 3)), inner(x, w(2, 6)), cross(m, m[:, ::-1], -1, -1, 1),
    cdist(x, y), cross(m, w(4, 6, 3), axis=-1), matrix_power(x[..., :4], 3), kron(x, w(2, 3)),
    conv(m, w(2, 3, 3, 2), 2, "same", "channels_last", 1), conv(x, w(2, 6, 3), dilation_rate=2),
    depthwise_conv(m, w(2, 3, 3, 2), 1, "valid", "channels_last", 2),
    max_pool(m, (2, 3), (1, 2), "same", "channels_last"),
    separable_conv(m, w(2, 3, 3, 2), w(1, 1, 6, 2), 2, "same", "channels_last", 1),
    average_pool(x, 2, 1, "same", "channels_last"), conv_transpose(m, w(2, 3, 2, 3), 2, "same", 1, "channels_last", 1),
    adaptive_max_pool(m, (2, 4), "channels_last"), adaptive_average_pool(m, (3, 2), "channels_first"),
    batch_normalization(x, w(4), w(4) ** 2, 1, w(4), w(4), 0.1),
    layer_normalization(x, w(4), w(4), 1, 0.1, rms_scaling=False), rms_normalization(x, w(6), -1, 0.1),
    normalize(x, 1, 3, 2.0), normalize(x),
    dot_product_attention(m, m[:, :, :2], m[:, :, 2:4], w(1, 6, 4, 4), w(1, 1, 4, 4) > -9, 0.3, True, False),
    binary_crossentropy(sigmoid(x), y, True), binary_crossentropy(sigmoid(x), sigmoid(y) * 1), unfold(m, 2, 2, 1, 2),
    categorical_crossentropy(softmax(x, 1), y, True, 1), categorical_crossentropy(sigmoid(x), p),
    sparse_categorical_crossentropy(i[..., 0] % 6, y, True, -1), sparse_categorical_crossentropy(i[..., 0] % 6, p / 9),
    space_to_depth(m, 2, "channels_last"), depth_to_space(m, 2, "channels_first"),
    image.rgb_to_grayscale(m, "channels_last"),
    image.resize(m, (5, 3), "nearest", False, True, False, "constant", 0, "channels_first"), image.resize(m, (7, 5)),
    image.pad_images(m, 1, None, 2, 1, None, 9, "channels_last"),
    image.crop_images(m, None, 1, 1, 2, 2, None, "channels_last"), image.extract_patches(m, 2),
    image.extract_patches(m, (2, 3), 1, 2, "same", "channels_last"),
    image.extract_patches_3d(m[..., None], (2, 3, 1), None, 1, "valid", "channels_last"),
    image.sobel_edges(m, "channels_last"), image.rgb_to_hsv(sigmoid(m), "channels_last"),
    image.hsv_to_rgb(sigmoid(m), "channels_last"), image.gaussian_blur(m, (3, 2), (0.7, 1.5), "channels_last"),
    fft((x, y)), fft2((x, y)), ifft2((x, y)), rfft(x, 9), rfft(x, 144), irfft((x, y), 9), irfft((x, y)),
    extract_sequences(x, 4, 2), stft(x, 3, 2, 4, "hamming", False), stft(x, 4, 1, 4),
    image.resize(m, (3, 4), "bilinear", True), image.resize(m, (7, 5), "bicubic"),
    image.resize(m, (3, 9), "bicubic", True),
    image.resize(m, (3, 9), "lanczos3"), image.resize(m, (9, 4), "lanczos5", True), image.resize(m, (3, 7), "area"),
    image.resize(m, (5, 3), "bilinear", False, False, True, "constant", 2.0),
    image.resize(m, (2, 7), "nearest", pad_to_aspect_ratio=True),
    image.scale_and_translate(m, (2, 7, 4, 3), np.float32([1.5, 0.6]), np.float32([0.7, -0.4]), (1, 2), "cubic", True),
    image.scale_and_translate(x, (2, 4, 5), np.float32([0.7]), np.float32([1.2]), (2,), "linear", False),
    image.perspective_transform(m, corners, corners + w(4, 2) / 3, "bilinear", 2.0, "channels_last"),
    image.perspective_transform(m, u[..., :2] / 2 + corners, u[..., 2:4] / 2 + corners),
    image.perspective_transform(m, corners, corners + w(4, 2) / 3, "nearest"),
    image.reconstruct_patches(m[..., :2], (1, 2)),
    image.reconstruct_patches(concatenate([m, m * m], 3), (3, 1), (10, 6), None, "same", "channels_last", "mean"),
    image.reconstruct_patches(m, (2, 2), (6, 5), (1, 2), "same", "channels_first"),
    image.reconstruct_patches(tile(m, (1, 1, 1, 4)), (3, 2), None, (2, 1), reduction="sum"),
    image.reconstruct_patches(stack([m, m * m], -1), (1, 2, 1)),
    image.extract_patches(stack([m, m * m], 1), (2, 3, 1), data_format="channels_first"),
    svd(x, False, False), svd(m)[1], eigh(x[..., :4] + swapaxes(x[..., :4], 1, 2))[0], pinv(x), pinv(m, 0.3),
    matrix_rank(x[..., :2] @ y[:, :2]), matrix_rank(x, 2.5), norm(x, "nuc", (1, 2)), norm(m, 2, (1, 2), True),
    qr(x), qr(m[:, 0], "complete"), matrix_power(x[..., :4], -2), argpartition(x, 2, 1),
    gcd(i * 6 - 12, i[:, ::-1] * 4), lcm(i - 3, 6), gammainc(p * 4, p[:, ::-1] ** 2), nextafter(x, y) - x > 0,
    view(i * 70001 - 9, "uint8"), view(b, "int16"), view(b, "int8"), bincount(i[:, 0], None, 10),
    real(polar(p, x)), abs(view_as_complex(m[..., :2])), view_as_real(view_as_complex(m[..., :2]) * polar(p, y)),
    imag(conj(polar(p, x)) / polar(p + 1, y) - cast(x, "complex64")), angle(sum(exp(polar(u, x)), 1)[:, 1:] + 1),
    view_as_real(x),
    ctc_decode(swapaxes(x, 1, 2), i[:, 0, 0] % 3 + 4, "greedy", 9, 1, True, 0)[0][0],
    ctc_decode(x, i[:, 0, 1] % 3 + 2, merge_repeated=False, mask_index=5)[1],
    ctc_loss(i[:, 0, :3] % 2 + 1, swapaxes(x, 1, 2), i[:, 1, 0] % 3 + 1, i[:, 2, 0] % 2 + 5, 3),
    """,
    **{
        "F(x)": """abs absolute fabs negative sin cos sinh cosh tanh arctan arcsinh exp exp2 expm1 erf erfc floor ceil
            trunc sign signbit square cbrt sinc i0 deg2rad rad2deg angle copy real conj conjugate stop_gradient relu
            relu6 selu sigmoid silu softplus softsign hard_sigmoid hard_silu hard_tanh log_sigmoid sparse_plus
            sparse_sigmoid tanh_shrink""",
        "F(p)": "sqrt rsqrt reciprocal log log2 log10 log1p",
        "F(u)": "tan arcsin arccos arctanh erfinv",
        "F(x, y), F(w(6), y)": """subtract multiply divide true_divide maximum minimum floor_divide mod fmod arctan2
            hypot copysign logaddexp logaddexp2 less less_equal greater greater_equal""",
        "F(i - 4, i[:, ::-1])": """equal not_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
            left_shift right_shift bitwise_left_shift bitwise_right_shift""",
        "F(x, 1, True), F(x, (1, 2))": "sum mean std var ptp logsumexp",
        "F(n, 1, True)": "nanmax nanmin nansum nanprod nanmean nanvar nanstd",
    },
)

# These work along axis 0, so they are read only from traced code, where it has the size 1 of a single record.
ACROSS_THE_BATCH = _calls(
    """
    image.map_coordinates(x[0], y[0, :2] * 3, 1, "constant", 2.0), image.map_coordinates(x[0], y[0, :2] * 3, 0, "wrap"),
    image.map_coordinates(x[0], y[0, :2] * 4, 1, "mirror"), image.map_coordinates(x[0], y[0, :2] * 4, 1, "reflect"),
    geomspace(p, p + 1, 3, False, None, 0), histogram(x[0, 0], 4), histogram(floor(x[0, 1]), 3, (-1, 2)),
    ravel(x), vstack([x, y]), vsplit(x[0], 2), flipud(x[0]), broadcast_to(x, (2, 1, 4, 6)), transpose(x), squeeze(x),
    rearrange(x, "b h (w c) -> c (b w) h", c=2), meshgrid(x[0, 0], y[0, :, 0], indexing="xy"), roll(x, 5),
    softmax(x, None), mean(x), argmax(x), cumsum(x), sort(x[0], 0), allclose(x, y, 9.0, 0.1, False), psnr(x, y, 2.0),
    x[0] + y[0, 0], x[0, 1, 2], take(x, i[0, 0]), take(x, i[:, 0] % 4, 1), diag(x[0], 1), diag(x[0, 0]),
    diagflat(x[0, 0], -1), outer(x[0, 0], y[0, 1]), vdot(x, y), cov(x[0]), corrcoef(x[0]),
    correlate(x[0, 0], y[0, 0, :3], "full"), correlate(x[0, 0, :4], y[0, 0], "same"),
    correlate(x[0, 0], y[0, 0, :4], "same"),
    vander(x[0, 0], 3, True), linspace(x, y, 4, False, False, None, 1),
    logspace(u, p, 3, True, 2, None, 0), matmul(x[0], transpose(y[0])), scatter(i[0, :, :2] % 3, x[0], (3, 3, 6)),
    scatter_update(x[0], np.array([[2], [0]]), y[0, :2]), quantile(x, [0.2, 0.9], 1),
    cond(sum(x) > 5, lambda: x + 1, lambda: y), switch(argmax(x[0, :3, 0]), [sin, cos, tanh], x), map(sum, x[0]),
    fori_loop(1, 3, lambda k, t: sin(t), x), scan(lambda t, row: (t + row, t * row), y[0, 0], x[0], 4, True, 1),
    vectorized_map(softmax, x[0]), associative_scan(add, x, True, 1),
    scatter_update(x[0], np.array([[2], [2]]), y[0, :2], "add"), concatenate([w(2, 4, 6), x]), x * w(3, 1, 1),
    tile(x, (2, 1, 1)), lstsq(transpose(x[0]), y[0, 0]), lstsq(x[0], y[0, :, :2], 0.3), lu_factor(x[0, :, :4])[0],
    unique(cast(i, "int32"), True, True, True, True, None, 12, -1), unique(floor(x), size=3),
    slice(x, [0, argmax(y[0, :3, 0]), 1], [1, 2, 3]), slice(x[0], argmax(y[0, :3, :2], 0), [2, 3]),
    slice_update(x, [0, argmax(y[0, :3, 0]), 1], y[:, :2, :3]),
    scatter_update(x[0], argmax(y[0], 0)[:, None], transpose(y[0]) @ x[0]),
    scatter_update(x[0], np.array([[2], [2]]), y[0, :2], "max"),
    scatter_update(x[0], np.array([[2], [2]]), y[0, :2], "mul"),
    image.scale_and_translate(m[0], (5, 3, 3), p[0, 0, :2], u[0, 0, :2], (0, 1), "lanczos3"),
    view_as_real(view_as_complex(m[..., :2]) * np.exp(1j * w(4, 6)).astype("complex64")),
    while_loop(lambda t, k: sum(t * t) > 1, lambda t, k: (t * 0.8 + y / 99, k + 1), (x, 0)),
    keras.ops.while_loop(lambda t: max(t) < 30, lambda t: t + p, zeros((1, 4, 6)), 5),
    while_loop(lambda k, t: k < 3, lambda k, t: (k + 1, sin(t)), (0, x))[1],
    """,
    **{"F(x[0], np.array([0, 0, 2, 2]), 3, False)": "segment_sum segment_max segment_min segment_prod"},
)

# TensorFlow's functions, which Keras 2 saves by name and which a trace sees as the ops of a graph.
OF_TENSORFLOW = _calls(
    """
    expand_dims(x, 1), squeeze(x[:, :1], 1), stack([x, y], 2), unstack(x, 4, 1), concat([x, y], 1), where(x > y, x, y),
    split(x, [1, -1], 2), roll(x, 2, 1), reverse(x, [2]), tile(x, [1, 2, 1]), slice(x, [0, 1, 2], [-1, 2, 3]),
    transpose(m, (0, 3, 1, 2)), reshape(x, (-1, 3, 8)), pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=2.0),
    gather(x, [2, 0], axis=2), gather(x, i[..., :2] % 6, batch_dims=2), one_hot(i, 8, 2.0, -1.0, 1), argmax(x, 2),
    argmin(x, 1, int32), math.top_k(x, 2), cumsum(x, 1, True, True), math.cumprod(x, 2, reverse=True), cast(x, int32),
    matmul(x, w(6, 2)), matmul(x, y, False, True), tensordot(x, w(6, 2), 1), math.l2_normalize(x, 1, 9.0),
    nn.bias_add(x, w(6)), nn.softmax(x, 1), nn.leaky_relu(x, 0.3), nn.gelu(x), clip_by_value(x, -1, 1), x // y, i % 3,
    image.resize(m, (5, 4)), image.resize(m, (3, 7), "nearest"), nn.space_to_depth(m, 2), x + zeros_like(x),
    equal(i, 3),
    x * ones_like(x), math.logical_xor(x > 0, y > 0), logical_not(x > 0) & (y > 0), math.is_nan(n), pow(p, y),
    math.is_inf(1 / floor(x)), math.is_finite(n), reduce_any(x > 1, 1), reduce_all(x > -1, 2), math.acosh(p + 1),
    image.resize(m, (3, 7), "bicubic"), image.resize(m, (3, 4), antialias=True), image.resize(m, (3, 7), "area"),
    image.resize(m, (4, 9), "gaussian"), image.resize(m, (3, 4), "mitchellcubic", antialias=True),
    abs(signal.stft(reshape(x, (-1, 24)), 6, 4)), math.real(signal.stft(x, 4, 3, 4, pad_end=True)),
    math.imag(signal.stft(x, 4, 1)), math.angle(complex(x, y)),
    """,
    **{
        "math.F(x)": "negative abs square sin cos sinh cosh tanh atan asinh exp expm1 erf erfc floor ceil round sign",
        "math.F(p)": "sqrt rsqrt reciprocal log log1p lgamma",
        "math.F(u)": "tan asin acos atanh erfinv log_sigmoid",
        "nn.F(x)": "relu relu6 selu elu sigmoid softplus softsign silu log_softmax",
        "math.F(x, floor(y))": "maximum minimum atan2 divide_no_nan squared_difference less_equal greater_equal",
        "math.F(x, 1, True)": "reduce_min reduce_prod reduce_std reduce_variance reduce_logsumexp",
    },
)

# Only a trace of the code reads these. Each works on a single record.
OF_A_GRAPH = _calls(
    """
    x[:, i[0, 0, 0] % 4], m[..., None, i[0, 1, 0] % 6 - 6, :], x[0, i[0, 0, 1] % 4, i[0, 0, 2] % 6][None],
    nn.convolution(x, w(2, 6, 3), padding="SAME", dilations=2), nn.convolution(m, w(2, 2, 3, 2), dilations=(3, 2)),
    space_to_batch(m, [2, 3], [[1, 1], [0, 3]])[None], linalg.diag_part(x, k=1), linalg.diag(x, padding_value=2),
    linalg.set_diag(x, y[..., 0]), linalg.set_diag(m, m[..., 0, ::-1]), nn.lrn(m, 1, 2.0, 0.3, 0.75),
    x * fill((4, 1), y[0, 0, 0]), math.unsorted_segment_mean(x, i[..., 0] % 3, 3)[None],
    math.unsorted_segment_max(x[0], [1, 0, 1, 0], 2)[None], scatter_nd(i[0, :, :2] % 3, x[0], (3, 3, 6))[None],
    tensor_scatter_nd_update(x, [[0, 1], [0, 3]], y[0, :2]), tensor_scatter_nd_add(x[0], i[0, :, :1] % 4, y[0])[None],
    raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.5]), linalg.cross(m, m[:, ::-1]), linalg.inv(x[..., :4]),
    linalg.solve(x[..., :4], y), linalg.det(x[..., :4]), linalg.cholesky(matmul(x, x, False, True)),
    compat.v1.image.resize(m, (7, 4)), compat.v1.image.resize(m, (7, 4), align_corners=True),
    compat.v1.image.resize(m, (6, 4), "nearest"), compat.v1.image.resize(m, (7, 4), "nearest", True),
    reverse_sequence(x, i[:, 0, 0] % 5, 1), reverse_sequence(m[0], [6, 0, 3], 1, 2)[None],
    searchsorted(sort(i), i[..., :2]), searchsorted(sort(i), i[..., :2], "right"), image.adjust_contrast(m, 1.5),
    math.segment_sum(x[0], [0, 0, 1, 3])[None], math.xlogy(floor(p), p - 0.3),
    image.crop_and_resize(m, u[0, :3, :4] + 0.3, [0] * 3, (5, 2), "nearest")[None],
    image.crop_and_resize(m, [[0, 0, 1, 1], [0.9, -0.2, 0.1, 0.7]], [0, 0], (3, 7), extrapolation_value=2)[None],
    image.crop_and_resize(m, abs(u[0, :2, :4]), [0, 0], (1, 3))[None], math.imag(signal.rfft2d(x, [3, 8])),
    math.imag(signal.fft(complex(x, y)) + signal.ifft(complex(y, u))),
    math.imag(signal.fft2d(cast(x, complex64)) + signal.ifft2d(complex(y, u))),
    signal.mfccs_from_log_mel_spectrograms(x), signal.idct(x, norm="ortho"),
    signal.inverse_stft(signal.stft(x, 4, 2) * cast(y[..., :2, None], complex64), 4, 2),
    math.imag(exp(math.conj(complex(x, y))) / complex(p, u) + complex(y, x) - complex(u, p)),
    """
)

# They make a constant or ask about a shape, so Keras has computed them before a model is saved.
WITHOUT_TENSORS = """arange bartlett blackman convert_to_numpy custom_gradient dtype empty eye full grad hamming hanning
    identity is_tensor kaiser ndim ones shape size tri vectorize zeros"""
