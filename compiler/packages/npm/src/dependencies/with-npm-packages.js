#!/usr/bin/env node
// with-npm-packages COMMAND...: runs a command whose downloads come from the image's npm packages.
//
// Lock files and settings name any registry, and tarballs on any host. So this is a proxy on
// loopback, and not a registry: no client needs another address, and none is left in a file. Its
// certificates last for one command, and only that command trusts them. It runs on Node.js 12.
'use strict';
const { execFileSync, spawn } = require('child_process');
const [crypto, fs, http, net, os, path, tls] =
  ['crypto', 'fs', 'http', 'net', 'os', 'path', 'tls'].map(name => require(name));

const PACKAGES = path.join(__dirname, '../registry');
const NAME = '((?:@[^/]+/)?[^/@.][^/]*)';
// Install scripts that would download something optional, or write git hooks.
const SKIPS = {
  CHROMEDRIVER_SKIP_DOWNLOAD: 'true',
  CYPRESS_INSTALL_BINARY: '0',
  ELECTRON_SKIP_BINARY_DOWNLOAD: '1',
  HUSKY: '0',
  HUSKY_SKIP_INSTALL: '1',
  MONGOMS_DISABLE_POSTINSTALL: '1',
  PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD: '1',
  PUPPETEER_SKIP_CHROMIUM_DOWNLOAD: 'true',
  PUPPETEER_SKIP_DOWNLOAD: 'true',
  REDISMS_DISABLE_POSTINSTALL: '1',
  SCARF_ANALYTICS: 'false',
  SENTRYCLI_SKIP_DOWNLOAD: '1',
  SKIP_INSTALL_SIMPLE_GIT_HOOKS: '1',
};
const TRUST = ['NODE_EXTRA_CA_CERTS', 'SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'GIT_SSL_CAINFO'];
const PROXIES = ['HTTP_PROXY', 'HTTPS_PROXY', 'http_proxy', 'https_proxy'];

const outer = process.env;
// `allow registry=npm` sets it.
const source = /^https?:/.test(outer.npm_config_registry) ? outer.npm_config_registry : undefined;
const read = file => (file && fs.existsSync(file) ? fs.readFileSync(file, 'utf8') : '');

function fail(message) {
  console.error(`with-npm-packages: ${message}`);
  process.exit(2);
}

if (process.argv.length < 3) fail('name a command, as in `with-npm-packages yarn install`');
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'envc-npm-'));
process.on('exit', () => (fs.rmSync || fs.rmdirSync)(scratch, { recursive: true }));

function write(name, text) {
  fs.writeFileSync(path.join(scratch, name), text);
  return path.join(scratch, name);
}

function openssl(words, input) {
  try {
    return execFileSync('openssl', words.split(' '), { cwd: scratch, input, stdio: 'pipe' });
  } catch (error) {
    return fail(`${error.message}\nit needs openssl; add \`apt openssl\` to the image`);
  }
}

write('config', '[req]\ndistinguished_name=req\n[ca]\nbasicConstraints=critical,CA:true\n');
const key = openssl('ecparam -name prime256v1 -genkey -noout');
write('key', key);
const authority = openssl('req -x509 -config config -extensions ca -key key -subj /CN=envc-npm');
write('authority', authority);

const contexts = new Map();
function contextFor(host) {
  if (!contexts.has(host)) {
    write('names', `subjectAltName=${net.isIP(host) ? 'IP' : 'DNS'}:${host}\n`);
    const sign = `x509 -req -CA authority -CAkey key -extfile names -set_serial ${contexts.size + 1}`;
    const cert = openssl(sign, openssl('req -new -config config -key key -subj /CN=host'));
    contexts.set(host, tls.createSecureContext({ key, cert }));
  }
  return contexts.get(host);
}

// Where a registry's tarball is below PACKAGES. Registries have these three forms of path.
function tarballPath(asked) {
  const usual = asked.match(`/${NAME}/(?:-|download)/(?:@[^/]+/)?([^/]+\\.tgz)$`);
  if (usual) return `${usual[1]}/-/${usual[2]}`;
  const byHash = asked.match('/download/(@[^/]+/([^/.][^/]*))/([^/]+)/[0-9a-f]+$');
  return byHash && `${byHash[1]}/-/${byHash[2]}-${byHash[3]}.tgz`;
}

// The list of a package's versions, which has only those of the image.
function documentOf(name, base) {
  const folder = path.join(PACKAGES, name, '-/manifests');
  if (!fs.existsSync(folder)) return undefined;
  const document = { name, versions: {}, time: {}, 'dist-tags': {} };
  for (const file of fs.readdirSync(folder)) {
    const manifest = JSON.parse(read(path.join(folder, file)));
    manifest.dist.tarball = base + manifest.dist.tarball;
    document.versions[manifest.version] = manifest;
    // The real dates are not pinned, and a client may insist on one.
    document.time[manifest.version] = document.modified = '2000-01-01T00:00:00.000Z';
  }
  const rank = version => version.replace(/\d+/g, number => number.padStart(20, '0'));
  const all = Object.keys(document.versions).sort((a, b) => (rank(a) < rank(b) ? 1 : -1));
  const project = JSON.parse(read('package.json').trim() || '{}');
  const wanted = { ...project.dependencies, ...project.devDependencies }[name];
  if (/^[a-z][a-z-]+$/.test(wanted)) document['dist-tags'][wanted] = all[0];
  document['dist-tags'].latest = all.find(version => !version.includes('-')) || all[0];
  return JSON.stringify(document);
}

function answer(request, response) {
  const url = new URL(request.url, request.socket.origin);
  const missing = () => {
    if (response.headersSent) return response.destroy();
    response.writeHead(404, 'Not in the image', { 'content-type': 'application/json' });
    response.end('{"error":"the image lacks this; build it again, or add `allow registry=npm`"}');
  };
  if (request.method !== 'GET') return forward(url, request, response, missing);

  const asked = url.pathname.replace(/%2f/gi, '/').replace(/%40/g, '@');
  const tarball = tarballPath(asked);
  const download = `-/${crypto.createHash('sha256').update(url.href).digest('hex')}.tgz`;
  const files = [download, tarball].filter(Boolean).map(file => path.join(PACKAGES, file));
  const file = files.find(fs.existsSync);
  if (file) {
    response.setHeader('content-type', 'application/octet-stream');
    response.setHeader('content-length', fs.statSync(file).size);
    return fs.createReadStream(file).on('error', missing).pipe(response);
  }
  const named = !tarball && /json/.test(request.headers.accept) && asked.match(`^(.*?/)${NAME}$`);
  const document = named && documentOf(named[2], url.origin + named[1]);
  if (document) {
    // In a cache, it would hide the registry's other versions from a later command.
    response.writeHead(200, { 'content-type': 'application/json', 'cache-control': 'no-store' });
    return response.end(document);
  }
  // Clients ask for the packages of other platforms, which is not worth a refusal in the log.
  if ((tarball || named) && !source) return missing();
  const moved = tarball && new URL(tarball, source);
  forward(moved && moved.origin !== url.origin ? moved : url, request, response, missing, url);
}

// Passes a request on as the command would have made it, through the task's gateway.
function forward(url, request, response, missing, asked = url) {
  const headers = { ...request.headers, host: url.host, connection: 'close' };
  if (asked.origin !== url.origin) delete headers.authorization;
  const isSecure = url.protocol === 'https:';
  const [host, port] = [url.hostname.replace(/^\[|\]$/g, ''), url.port || (isSecure ? 443 : 80)];
  const send = (socket, target) => {
    const options = { createConnection: () => socket, method: request.method, headers };
    const passed = http.request({ ...options, path: target }, reply => {
      response.writeHead(reply.statusCode, reply.headers);
      reply.on('error', missing).on('aborted', missing).pipe(response);
    });
    request.pipe(passed.on('error', missing));
  };
  const servername = net.isIP(host) ? undefined : host;
  const over = socket =>
    send(isSecure ? tls.connect({ socket, host, servername }) : socket, url.pathname + url.search);
  const proxy = isSecure ? outer.HTTPS_PROXY : outer.HTTP_PROXY;
  const isDirect = !proxy || (outer.NO_PROXY || '').split(',').includes(host);
  if (isDirect) return over(net.connect(port, host));
  const gateway = new URL(proxy);
  const createConnection = () => net.connect(gateway.port || 80, gateway.hostname);
  if (!isSecure) return send(createConnection(), url.href);
  const target = `${url.hostname}:${port}`;
  const connect = { method: 'CONNECT', path: target, headers: { host: target } };
  const tunnel = http.request({ ...connect, createConnection });
  tunnel.on('connect', (reply, socket) => {
    if (reply.statusCode === 200) return over(socket);
    socket.destroy();
    missing();
  });
  tunnel.on('error', missing).end();
}

function variables(proxy) {
  const all = { ...SKIPS, ...outer, NO_PROXY: '', no_proxy: '' };
  for (const name of [...PROXIES, 'YARN_HTTP_PROXY', 'YARN_HTTPS_PROXY']) all[name] = proxy;
  const trusted = new Set(['/etc/ssl/certs/ca-certificates.crt', ...TRUST.map(name => outer[name])]);
  const bundle = write('bundle', [authority, ...[...trusted].map(read)].join('\n'));
  for (const name of TRUST) all[name] = bundle;
  // The image sends npm and pnpm to a folder, which has tarballs and no lists of versions.
  const settings = read(outer.NPM_CONFIG_GLOBALCONFIG).replace(/^registry=file:.*|^replace-.*/gm, '');
  all.NPM_CONFIG_GLOBALCONFIG = write('npmrc', settings);
  all.pnpm_config_registry = outer.pnpm_config_registry || 'https://envc.invalid/';
  // Bun would download node-gyp, of which npm has a copy.
  const npm = path.join(process.execPath, '../../lib/node_modules/npm');
  all.PATH += `:${npm}/node_modules/@npmcli/run-script/lib/node-gyp-bin`;
  return all;
}

const server = http.createServer((request, response) => {
  try {
    answer(request, response);
  } catch (error) {
    console.error(`with-npm-packages: ${error.message}`);
    response.writeHead(400).end();
  }
});
// A busy client would reuse a connection just as it is closed.
server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;
server.on('connect', (request, socket) => {
  const target = request.url.match(/^([\w.-]+):(\d+)$/);
  if (!target) return socket.destroy();
  socket.on('error', () => socket.destroy());
  socket.write('HTTP/1.1 200 OK\r\n\r\n');
  // Some clients ask for a tunnel for plain HTTP too. A TLS handshake starts with 22.
  socket.once('readable', () => {
    const start = socket.read();
    if (!start) return socket.destroy();
    socket.unshift(start);
    const isSecure = start[0] === 22;
    const options = isSecure && { isServer: true, secureContext: contextFor(target[1]) };
    const inner = isSecure ? new tls.TLSSocket(socket, options) : socket;
    inner.origin = `${isSecure ? 'https' : 'http'}://${request.url}`;
    server.emit('connection', inner);
  });
});
server.listen(0, '127.0.0.1', () => {
  const [command, ...rest] = process.argv.slice(2);
  const env = variables(`http://127.0.0.1:${server.address().port}`);
  const child = spawn(command, rest, { env, stdio: 'inherit' });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => child.kill(signal));
  child.on('error', error => fail(`cannot start \`${command}\` (${error.code}); add it to the image`));
  child.on('exit', (code, signal) => process.exit(signal ? 128 + os.constants.signals[signal] : code));
});
