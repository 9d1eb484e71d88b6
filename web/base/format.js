// Numbers and errors as people read them.

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en");

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * In decimal units, as the server's log has them.
 * @param {number} value
 */
export function bytes(value) {
  const power = [4, 3, 2, 1].find((power) => value >= 0.99995 * 1000 ** power);
  return power ? `${(value / 1000 ** power).toFixed(1)}\u00a0${" kMGT"[power]}B` : `${count(value)} B`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${Math.max(seconds, 0.1).toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** @param {number} tokensPerSecond */
export const speed = (tokensPerSecond) =>
  `${tokensPerSecond < 100 ? tokensPerSecond.toFixed(1) : count(tokensPerSecond)} tok/s`;

/**
 * From 0 to 1, and 0 of nothing.
 * @param {number} part
 * @param {number} whole
 */
export const share = (part, whole) => (whole > 0 ? Math.min(Math.max(part / whole, 0), 1) : 0);

/**
 * @param {number} part
 * @param {number} whole
 */
export const percent = (part, whole) => `${Math.round(100 * share(part, whole))}%`;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
