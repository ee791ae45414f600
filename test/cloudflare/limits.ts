/** From Cloudflare's pages on the limits of Workers, Durable Objects, D1 and R2, for the Workers Paid plan. */
export const CLOUDFLARE = {
  requestBytes: 100_000_000,
  isolateBytes: 128_000_000,
  urlBytes: 16 << 10,
  headerBytes: 128 << 10,
  awaitingHeaders: 6,
  silentOriginMs: 100_000,
  /** The lowest of the figures that its pages give for that plan. */
  gzippedScriptBytes: 10_000_000,
  variableBytes: 5000,
  rowBytes: 2_000_000,
  statementBytes: 100_000,
  boundParameters: 100,
  likePatternBytes: 50,
  queriesPerRequest: 1000,
  attachmentBytes: 16 << 10,
  keyBytes: 1024,
  keysPerDelete: 1000,
  writeIntervalMs: 1000,
  minPartBytes: 5 << 20,
}

export const TOO_SOON = 'put: Reduce your concurrent request rate for the same object. (10058)'

/** In a line of the Worker's log: the wrapper's words, and workerd's for the limits that it has itself. */
export const VIOLATION = /past Cloudflare's limit|\(10058\)|pattern too complex|too many SQL variables|SQLITE_TOOBIG/
