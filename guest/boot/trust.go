package boot

import (
	"errors"
	"os"
	"path/filepath"
)

const (
	trustedBundle = "/etc/ssl/certs/ca-certificates.crt"
	// Where update-ca-certificates finds it when it writes the bundle anew.
	projectAuthority = "/usr/local/share/ca-certificates/catnap.crt"
)

// Fedora's, SUSE's, and the one that a template's build adds.
var otherBundles = []string{"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/.catnap/authorities.crt"}

// TrustVariables lead programs that bring their own list of authorities to the project's.
var TrustVariables = map[string]string{
	"SSL_CERT_FILE": trustedBundle, "REQUESTS_CA_BUNDLE": trustedBundle, "NODE_EXTRA_CA_CERTS": projectAuthority,
}

// PrepareTrust has the overlay copy the bundle up once, in the base, and not in each clone.
func PrepareTrust() error {
	for _, path := range []string{trustedBundle, projectAuthority} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	}
	if info, err := os.Stat(trustedBundle); err == nil && info.Size() > 0 {
		return appendToBundle("")
	}
	// With the project's authority alone, TrustVariables would have programs trust no public server.
	for _, path := range otherBundles {
		if public, err := os.ReadFile(path); err == nil {
			return appendToBundle(string(public))
		}
	}
	return appendToBundle("")
}

func appendToBundle(text string) error {
	bundle, err := os.OpenFile(trustedBundle, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = bundle.WriteString(text)
	return errors.Join(err, bundle.Close())
}

func trust(certificate string) error {
	if current, _ := os.ReadFile(projectAuthority); string(current) == certificate { // missing is not trusted yet
		return nil
	}
	return errors.Join(appendToBundle(certificate), os.WriteFile(projectAuthority, []byte(certificate), 0o644))
}
