// Loaded into the CLI in the place of DNS and certificates: https://NAME/ leads to the stand-in for Cloudflare.
const realFetch = globalThis.fetch
const { origin } = new URL(process.env.CLOUDFLARE_API_BASE_URL)

globalThis.fetch = (url, init) => realFetch(new Request(url).url.replace(/^https:\/\//, `${origin}/edge/`), init)
