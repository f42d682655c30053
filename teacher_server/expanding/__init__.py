"""Having a teacher write more pairs: translations, back-translations and new sentences."""
