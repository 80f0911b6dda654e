// As `spare.cu`, for the gradient `OF_WEIGHT` or of the input of a convolution, in which a 0 of the
// output's gradient met a NaN or an infinity. All three tensors are dense and channels-last.

struct Args {
  T *result;
  // The other factor is the input or the weight.
  const T *grad, *other;
  // The channels are those of one group.
  i64 count, images, groups, inputs, outputs;
  // For the rows and the columns.
  i64 image[2], output[2], window[2], stride[2], padding[2], dilation[2];
  double scale;
};

// Takes the fastest coordinate off a running number.
INLINE i64 take(i64 &number, i64 size) {
  const i64 along = number % size;
  number /= size;
  return along;
}

INLINE double term(T grad, T other) { return widened(grad) == 0 ? 0 : (double)widened(grad) * widened(other); }

// Where the channels of an output pixel start.
INLINE const T *grad_at(const Args &args, i64 image, i64 y, i64 x) {
  return args.grad + ((image * args.output[0] + y) * args.output[1] + x) * args.groups * args.outputs;
}

#if OF_WEIGHT
INLINE double mended(const Args &args, i64 output) {
  const i64 input = take(output, args.inputs), tap_x = take(output, args.window[1]), tap_y = take(output, args.window[0]);
  const i64 channel = output / args.outputs * args.inputs + input;
  double sum = 0;
  for (i64 position = 0; position < args.images * args.output[0] * args.output[1] && sum == sum; position++) {
    i64 image = position;
    const i64 out_x = take(image, args.output[1]), out_y = take(image, args.output[0]);
    const i64 y = out_y * args.stride[0] + tap_y * args.dilation[0] - args.padding[0];
    const i64 x = out_x * args.stride[1] + tap_x * args.dilation[1] - args.padding[1];
    const bool is_inside = y >= 0 && y < args.image[0] && x >= 0 && x < args.image[1];
    const i64 pixel = (image * args.image[0] + y) * args.image[1] + x;
    sum += term(grad_at(args, image, out_y, out_x)[output], is_inside ? args.other[pixel * args.groups * args.inputs + channel] : T{});
  }
  return sum;
}
#else
// The output position whose window reads `pixel` at `tap`, or -1.
INLINE i64 reader(const Args &args, int axis, i64 pixel, i64 tap) {
  i64 position = pixel + args.padding[axis] - tap * args.dilation[axis];
  return position >= 0 && take(position, args.stride[axis]) == 0 && position < args.output[axis] ? position : -1;
}

INLINE double mended(const Args &args, i64 image) {
  const i64 input = take(image, args.inputs), group = take(image, args.groups);
  const i64 x = take(image, args.image[1]), y = take(image, args.image[0]), taps = args.window[0] * args.window[1];
  double sum = 0;
  for (i64 tap = 0; tap < taps; tap++) {
    const i64 out_y = reader(args, 0, y, tap / args.window[1]), out_x = reader(args, 1, x, tap % args.window[1]);
    if (out_y < 0 || out_x < 0) continue;
    for (i64 output = group * args.outputs; output < (group + 1) * args.outputs && sum == sum; output++) {
      sum += term(grad_at(args, image, out_y, out_x)[output], args.other[(output * taps + tap) * args.inputs + input]);
    }
  }
  return sum;
}
#endif

ENTRY {
  FOR_EACH(u32, item, args.count) {
    const float found = widened(args.result[item]);
    if (found != found) args.result[item] = convert<T>(args.scale * mended(args, item));
  }
}
