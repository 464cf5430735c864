const ms = require('ms');
const toRegexRange = require('to-regex-range');

const SECONDS = new RegExp(`^${toRegexRange(1, 60, { capture: true })}s$`);

/** The milliseconds in a timeout of up to a minute, such as `30s`. */
exports.parseTimeout = text => (SECONDS.test(text) ? ms(text) : undefined);
