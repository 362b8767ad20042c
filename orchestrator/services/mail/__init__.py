"""E-mail, for alerts and exports alike: through an SMTP server or Microsoft Graph."""
