const assert = require('node:assert');
const test = require('node:test');
const { parseTimeout } = require('../src/timeouts');

test('a timeout is at most a minute', () => {
  assert.deepStrictEqual(['30s', '61s'].map(parseTimeout), [30000, undefined]);
});
