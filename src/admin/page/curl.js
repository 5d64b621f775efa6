// Reads a curl command line, as people and browsers' "Copy as cURL" write it.

// Options whose value is not the URL.
const TAKES_VALUE = new Set(("-H --header -A --user-agent -b --cookie -e --referer -u --user -X --request --url -d " +
  "--data --data-raw --data-binary --data-urlencode --json -F --form -o --output -w --write-out -m --max-time " +
  "-x --proxy -c --cookie-jar -D --dump-header -E --cert --key --cacert -r --range --resolve --connect-to " +
  "--connect-timeout --retry --max-redirs --oauth2-bearer --interface").split(" "));

const ESCAPES = { n: "\n", r: "\r", t: "\t" };

// A text field turns the line break after a backslash into a space.
function words(line) {
  const found = [];
  let word = null;
  const pieces = /(\\?\s+|\\$)|([|;&<>])|\$'((?:\\.|[^'\\])*)'|'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|(['"])|(.)/gs;
  for (const [, gap, end, escaped, single, double, character, unclosed, plain] of line.matchAll(pieces)) {
    if (unclosed) throw new Error("A quote in the curl line is not closed.");
    if (end && word === null) break;
    if (gap) {
      if (word !== null) found.push(word);
      word = null;
      continue;
    }
    word = (word ?? "") + (escaped?.replace(/\\(.)/gs, (_, c) => ESCAPES[c] ?? c) ?? single ??
      double?.replace(/\\(["\\$`])/g, "$1") ?? character ?? end ?? plain);
  }
  return word === null ? found : [...found, word];
}

// Yields [option, value], where the option is null for the URL. Short options may be run together, as in -sH.
function* options(rest) {
  while (rest.length) {
    const word = rest.shift();
    if (!word.startsWith("-")) {
      yield [null, word];
    } else if (word.startsWith("--")) {
      yield [word, TAKES_VALUE.has(word) ? rest.shift() ?? "" : ""];
    } else {
      for (let at = 1; at < word.length; at++) {
        const option = `-${word[at]}`;
        yield [option, TAKES_VALUE.has(option) ? word.slice(at + 1) || (rest.shift() ?? "") : ""];
        if (TAKES_VALUE.has(option)) break;
      }
    }
  }
}

const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

const HEADER_OF = [
  [/^(-H|--header)$/, (value) => value],
  [/^(-A|--user-agent)$/, (value) => `User-Agent: ${value}`],
  [/^(-b|--cookie)$/, (value) => `Cookie: ${value}`],
  [/^(-e|--referer)$/, (value) => `Referer: ${value}`],
  [/^(-r|--range)$/, (value) => `Range: bytes=${value}`],
  [/^(-u|--user)$/, (value) => `Authorization: Basic ${base64(value)}`],
  [/^--oauth2-bearer$/, (value) => `Authorization: Bearer ${value}`],
  [/^--compressed$/, () => "Accept-Encoding: deflate, gzip, br, zstd"],
];

// The parameters of /explain for a URL or a curl line.
export function parametersFor(text) {
  const line = text.trim().replace(/^\$\s+/, "");
  if (!/^curl(\.exe)?\s/.test(line)) return [["url", line]];
  const headers = [];
  let url;
  let method;
  for (const [option, value] of options(words(line).slice(1))) {
    if (option === null || option === "--url") url ??= value;
    else if (/^(-X|--request)$/.test(option)) method = value;
    else if (/^(-I|--head)$/.test(option)) method ??= "HEAD";
    else if (/^(-d|-F|--data.*|--json|--form)$/.test(option)) method ??= "POST";
    else headers.push(HEADER_OF.find(([pattern]) => pattern.test(option))?.[1](value) ?? "");
  }
  if (!url) throw new Error("The curl line has no URL.");
  // To curl, "Name:" means to leave the header out.
  const sent = headers.filter((header) => header && !/^[^:]*:\s*$/.test(header));
  return [["url", url], ["method", method ?? "GET"], ...sent.map((header) => ["header", header])];
}
