// Formats numbers for display.

export const number = (value) => value.toLocaleString("en");

/** Such as "1 image", "2,000 images" or "3 classes". */
export const count = (value, noun) =>
  `${number(value)} ${noun}${value === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** Rounded down, so that 100% means all. */
export const percent = (part, whole) => `${Math.floor((100 * part) / (whole || 1))}%`;
