/** Tells its listeners that something has changed. They read the new state themselves. */
export class Signal {
  /** @type {(() => void)[]} */
  #listeners = [];

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.push(listener);
  }

  emit() {
    for (const listener of this.#listeners) listener();
  }
}
