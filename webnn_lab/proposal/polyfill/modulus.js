// The two moduli of tensor data, from operators that the browser has. Unlike a - b * floor(a / b), both are exact.
import { isFloat } from "./values.js";

/** Long division. Each subtraction is exact. A quotient of 2^128 or more gives NaN, as a divisor of 0 does. */
function floatRemainder(graph, a, b) {
  const number = (value) => graph.filled("float32", [], value);
  const size = graph.call("abs", b);
  let rest = graph.call("abs", a);
  for (let exponent = 127; exponent >= 0; exponent--) {
    const part = graph.call("mul", size, number(2 ** exponent));
    rest = graph.call("where", graph.call("greaterOrEqual", rest, part), graph.call("sub", rest, part), rest);
  }
  rest = graph.call("where", graph.call("lesser", rest, size), rest, number(NaN));
  return graph.call("where", graph.call("lesser", a, number(0)), graph.call("neg", rest), rest);
}

/**
 * A number that differs from a by a multiple of b, and is smaller than b in size. Browsers do not divide int64, so each
 * round takes away a quotient that is estimated in float32. That removes at least 21 bits.
 */
function integerRemainder(graph, a, b) {
  const estimate = graph.call("cast", b, "float32");
  let rest = a;
  for (let round = 0; round < 4; round++) {
    const quotient = graph.call("div", graph.call("cast", rest, "float32"), estimate);
    rest = graph.call("sub", rest, graph.call("mul", graph.call("cast", quotient, "int64"), b));
  }
  return rest;
}

/** The remainder with the sign of `model`, from one that may have the other sign. */
function withSignOf(graph, rest, model, b) {
  const zero = graph.filled(rest.dataType, [], 0);
  const [below, above] = ["lesser", "greater"].map((op) => (x) => graph.call(op, x, zero));
  const size = graph.call("where", below(b), graph.call("neg", b), b);
  const tooLow = graph.call("logicalAnd", below(rest), above(model));
  const tooHigh = graph.call("logicalAnd", above(rest), below(model));
  const raised = graph.call("where", tooLow, graph.call("add", rest, size), rest);
  return graph.call("where", tooHigh, graph.call("sub", rest, size), raised);
}

export function addModulus(graph, op, args) {
  const { dataType } = args.a;
  const cast = (x, type) => (x.dataType === type ? x : graph.call("cast", x, type));
  const [a, b] = [args.a, args.b].map((x) => cast(x, isFloat(dataType) ? "float32" : "int64"));
  const rest = (isFloat(dataType) ? floatRemainder : integerRemainder)(graph, a, b);
  return cast(withSignOf(graph, rest, op === "modulusFloor" ? b : a, b), dataType);
}
