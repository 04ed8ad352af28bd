// Calls that read an empty tensor and still have a result. The browser has no empty tensors, so it never sees one.
import { need, isEmpty } from "./values.js";

/** What a reduction of no elements gives. */
const NEUTRAL = {
  reduceSum: 0,
  reduceSumSquare: 0,
  reduceL1: 0,
  reduceL2: 0,
  reduceProduct: 1,
  reduceMax: -Infinity,
  reduceMin: Infinity,
  reduceLogSum: -Infinity,
  reduceLogSumExp: -Infinity,
  reduceMean: NaN,
};

export function addWithoutEmpties(graph, { op, args }, shape, dataType) {
  if (op === "concat") {
    return graph.add(op, { ...args, inputs: args.inputs.filter((x) => !isEmpty(x.shape)) })[0];
  }
  if (Object.hasOwn(NEUTRAL, op)) return graph.filled(dataType, shape, NEUTRAL[op]);
  if (op === "pad" && (args.mode ?? "constant") === "constant") return graph.filled(dataType, shape, args.value ?? 0);
  if (op === "gemm" && args.c) return graph.call("mul", graph.filled(dataType, shape, args.beta), args.c);
  if (op === "gemm" || op === "matmul") return graph.filled(dataType, shape, 0);
  need(op === "scatterND" || op === "scatterElements", "it has no result without the elements of an empty operand");
  need(isEmpty(args.indices.shape) && isEmpty(args.updates.shape), "indices and updates must be empty together");
  return args.input;
}
