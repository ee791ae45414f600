// A project's certificate authority. The library takes long to load, so import this file only when it is needed.
// oxlint-disable-next-line import/no-unassigned-import -- the library needs this polyfill in place first
import 'reflect-metadata'
import * as x509 from '@peculiar/x509'
import { parseAddress } from './host-names.ts'
import type { Authority } from './host-network.ts'

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' }
const DAY_MS = 86_400_000
/** A sandbox can sleep for ever, and must still trust it. */
const AUTHORITY_DAYS = 100 * 365
const LEAF_DAYS = 30

type KeyPair = Parameters<typeof x509.X509CertificateGenerator.createSelfSigned>[0]['keys']

async function newKeys(): Promise<{ keys: KeyPair; privateKey: string }> {
  const keys = await crypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify'])
  if (!('privateKey' in keys)) throw new Error('no pair of keys was made')
  const bytes = await crypto.subtle.exportKey('pkcs8', keys.privateKey)
  if (!(bytes instanceof ArrayBuffer)) throw new Error('the key was not exported as bytes')
  return { keys, privateKey: x509.PemConverter.encode(bytes, 'PRIVATE KEY') }
}

function validFor(days: number): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + days * DAY_MS) }
}

// Strict validation, as in Python 3.13, wants each of the extensions in both certificates.
export async function createAuthority(projectId: string): Promise<Authority> {
  const { keys, privateKey } = await newKeys()
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    ...validFor(AUTHORITY_DAYS),
    name: `O=catnap, CN=catnap project ${projectId}`,
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  })
  return { certificate: `${certificate.toString('pem')}\n`, privateKey }
}

export async function issueLeaf(authority: Authority, host: string): Promise<{ cert: string; key: string }> {
  const issuer = new x509.X509Certificate(authority.certificate)
  const issuerKey = x509.PemConverter.decodeFirst(authority.privateKey)
  const { keys, privateKey } = await newKeys()
  const certificate = await x509.X509CertificateGenerator.create({
    ...validFor(LEAF_DAYS),
    subject: 'O=catnap, CN=catnap egress proxy',
    issuer: issuer.subjectName,
    publicKey: keys.publicKey,
    signingKey: await crypto.subtle.importKey('pkcs8', issuerKey, ALGORITHM, false, ['sign']),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: parseAddress(host) ? 'ip' : 'dns', value: host }]),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
      await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
    ],
  })
  return { cert: certificate.toString('pem'), key: privateKey }
}
