// Split text into spans to colour. It follows the engine's scanner, as far as an editor can without the session.
// A span is [kind, from, to]. The kind `python` is left to Python's own parser.

const TOKENS = Object.entries({
  space: /\s+/y,
  comment: /\/\/.*|#(?:[ \t].*|$)|\{-#[^]*?(?:#-\}|(?![^]))/my,
  value: /%(?:[\w.-]|\$(?!\{))+(?:#\d+)?/y,
  number: /0x[\da-fA-F]+|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?|(?<=[\d?*\]}])x(?:\d+x)*/y,
  pass: /[a-z]\w*(?:-[a-z]\w*)+/y,
  type: /(?:[su]?i\d+|b?f\d+\w*|tf32|index|none|tensor|memref|vector|complex|tuple)(?![\w.])|![\w.$-]+/y,
  op: /[A-Za-z_]\w*\.[\w.$]*|"\w+\.[\w.$]+"(?=\()/y,
  keyword:
    /(?:affine_(?:map|set)|array|attributes|call|ceildiv|dense(?:_resource)?|do|else|false|floordiv|func|in|ins|into|iter_args|loc|mod|module|nested|offset|outs|private|public|return|shared_outs|sparse|step|strided|to|true|unit)\b/y,
  word: /[A-Za-z_]\w*/y,
  string: /"(?:[^"\\\n]|\\.)*"?/y,
  symbol: /@(?:[\w.$]+|"[^"\n]*")/y,
  attribute: /#[\w.$-]+/y,
  label: /\^[\w.$-]+/y,
  insertion: /\$(?:\{(?:[^{}]|\{[^{}]*\})*\}|\w+)/y,
  mark: /->|::|(?<=\s)[<>]=|[^]/y
});

const NAME = String.raw`%(?:\$\{[^}\n]*\}|[\w.$-])+(?::\d+)?`;
const TYPE = String.raw`(?:[su]?i\d+|b?f\d+\w*|tf32|index|none)\b|(?:tensor|memref|vector|complex|tuple)\s*<|![A-Za-z_]|\$[\w{]`;
const MLIR = new RegExp(
  [
    String.raw`${NAME}(?:\s*,\s*${NAME})*\s*=(?!=)|${NAME}[ \t]*(?::|$)`,
    String.raw`"\w+\.[\w.$]+"\s*\(|module\s*(?:\{|@|attributes\b)|\$[\w.]+\(|\$\{|//|\{-#`,
    String.raw`#[A-Za-z_][\w$-]*[ \t]*=\s*(?:\w+\s*<|loc\(|[#@\[{(]|(?:-?\d[\w.+-]*|"[^"\n]*"|true|false|unit)[ \t]*(?::|//|$)|${TYPE})`,
    String.raw`![A-Za-z_][\w$-]*[ \t]*=\s*(?:\(|${TYPE})`,
    // A dotted name, and then what no Python expression goes on with.
    String.raw`\w+\.[\w.]+(?:[ \t]+(?:[%@$^]\S|["{]|: \(|\(%|(?!(?:and|for|if|in|is|not|or)\b)\w)|\?+$)`
  ].join('|'),
  'my'
);
const COMMAND = /:[A-Za-z][\w-]*/y;
const PYTHON_TOKEN = /#.*|'''[^]*?(?:'''|$)|"""[^]*?(?:"""|$)|'(?:[^'\\\n]|\\[^])*'?|"(?:[^"\\\n]|\\[^])*"?|\\\n|[^]/y;
const CONTINUATION = /->|[,=)\]>]|:[\s:(]|\{|(?:ins|outs|iter_args|reducer|loc)\s*\([%"#]|(?:else|do|cond)\s*\{/y;
const ASKS_FOR_MORE = new Set([',', ':', '::', '=', '->']);
const OPENER_OF = { ')': '(', ']': '[', '}': '{', '>': '<' };

function matchAt(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text)?.[0];
}

function* tokens(text, from) {
  while (from < text.length) {
    const [kind, pattern] = TOKENS.find(([, pattern]) => matchAt(pattern, text, from));
    const to = pattern.lastIndex;
    yield [kind, from, to];
    from = to;
  }
}

export function mlirSpans(text) {
  return [...tokens(text, 0)];
}

export function cellSpans(text) {
  const spans = [];
  for (let position = 0; position < text.length; ) {
    const from = position + matchAt(/\s*/y, text, position).length;
    const command = matchAt(COMMAND, text, from);
    if (command) {
      spans.push(['keyword', from, from + command.length]);
      position = endOfPython(text, from);
      spans.push(...tokens(text.slice(0, position), from + command.length));
    } else if (matchAt(MLIR, text, from)) {
      position = readMlir(text, from, spans);
    } else {
      position = endOfPython(text, from);
      const start = spans.at(-1)?.[0] === 'python' ? spans.pop()[1] : from;
      spans.push(['python', start, position]);
    }
  }
  return spans.filter(([, from, to]) => from < to);
}

// Adds the spans of the statement at `start`, and returns where it ends.
function readMlir(text, start, spans) {
  const column = position => position - text.lastIndexOf('\n', position - 1) - 1;
  const open = [];
  let last = '';
  for (const [kind, from, to] of tokens(text, start)) {
    const token = text.slice(from, to);
    if (kind === 'space' && token.includes('\n') && !open.length && !ASKS_FOR_MORE.has(last)) {
      if (!last || (column(to) <= column(start) && !matchAt(CONTINUATION, text, to))) {
        return from;
      }
    }
    if (Object.values(OPENER_OF).includes(token)) {
      open.push(token);
    } else if (kind === 'mark' && open.slice(token === '>' ? -1 : -3).includes(OPENER_OF[token])) {
      open.length = open.lastIndexOf(OPENER_OF[token]);
    }
    last = kind === 'space' || kind === 'comment' ? last : token;
    spans.push([kind, from, to]);
  }
  return text.length;
}

function endOfPython(text, position) {
  let depth = 0;
  while (position < text.length && (depth > 0 || text[position] !== '\n')) {
    const token = matchAt(PYTHON_TOKEN, text, position);
    depth += '([{'.includes(token) - ')]}'.includes(token);
    position += token.length;
  }
  return position;
}
