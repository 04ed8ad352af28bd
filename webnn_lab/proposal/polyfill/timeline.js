// Keeps a context's writes, dispatches and reads in order while a dispatch waits for its graph to be built.

const timelines = new WeakMap();

class Timeline {
  #last = Promise.resolve();
  #waiting = 0;

  get idle() {
    return this.#waiting === 0;
  }

  /** Runs a task after all earlier ones, and at once if none waits. One that returns a promise holds up the rest. */
  run(task) {
    const result = this.idle ? task() : this.#last.then(task);
    if (result instanceof Promise) {
      this.#waiting++;
      const done = () => this.#waiting--;
      this.#last = result.then(done, done);
    }
    return result;
  }
}

export function timelineOf(context) {
  if (!timelines.has(context)) timelines.set(context, new Timeline());
  return timelines.get(context);
}
