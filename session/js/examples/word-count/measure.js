/**
 * A word is a run of anything but space. A last line counts even without its newline.
 * @type {(text: string) => {lines: number, words: number, characters: number}}
 */
export function measure(text) {
  const unended = text === "" || text.endsWith("\n") ? 0 : 1;
  return {
    lines: matches(text, /\n/g) + unended,
    words: matches(text, /\S+/g),
    characters: text.length - matches(text, /[\ud800-\udbff]/g),
  };
}

/** Counts without keeping them, so that a large file fits. @type {(text: string, pattern: RegExp) => number} */
function matches(text, pattern) {
  let count = 0;
  while (pattern.test(text)) count += 1;
  return count;
}
