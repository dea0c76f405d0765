"""Patterns that tell from a column's name what it holds.

They match English and Chinese, in any letter case or word style.
"""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

from leakgauge.messages import Message

_HAN = "\u3400-\u9fff"
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(rf"[{_HAN}]+|\d+|[^\W\d_{_HAN}]+")


@dataclass(frozen=True)
class ColumnName:
    """A column's name as lower-case words with single spaces between, ready for matching.

    It has two readings: one split at changes of case, and one not.
    """

    readings: tuple[str, str]

    @classmethod
    def of(cls, name: str) -> Self:
        name = unicodedata.normalize("NFKC", name).replace("'s", "")
        split, whole = (" ".join(_WORD.findall(t.lower())) for t in (_CAMEL.sub(" ", name), name))
        return cls((split, whole))

    def says(self, words: re.Pattern[str]) -> bool:
        """Return whether either reading matches `words`."""
        return any(words.search(reading) for reading in self.readings)


def _words(english: str, chinese: str = "(?!)") -> re.Pattern[str]:
    """Whole English words, where a space may be left out, or Chinese anywhere in the name."""
    return re.compile(rf"\b(?:{english.replace(' ', ' ?')})\b|{chinese}")


_WHO = (
    "patient|pat|pt|person|customer|cust|client|employee|emp|staff|student|member|user|subject"
    "|participant|respondent|applicant|borrower|holder|cardholder|owner|beneficiary|insured"
    "|doctor|physician|nurse|surgeon|mother|father|parent|spouse|child|guardian|kin|contact"
    "|passenger|driver|donor|resident|citizen|payee|sender|recipient|subscriber"
)
_NUMBER = "id|identifier|no|nr|nbr|num|number|key|ref|uuid|guid"

NAME = Message("anonymity.identifier.name")
NATIONAL_ID = Message("anonymity.identifier.national_id")
ADDRESS = Message("anonymity.identifier.address")
PHONE = Message("anonymity.identifier.phone")
EMAIL = Message("anonymity.identifier.email")
RECORD = Message("anonymity.identifier.record")
DATE = Message("anonymity.identifier.date")
ACCOUNT = Message("anonymity.identifier.account")
DEVICE = Message("anonymity.identifier.device")

IDENTIFIERS = {
    EMAIL: _words("e mails?( addr(ess)?)?|mail$", "邮箱|郵箱|电子邮件|電子郵件|电邮|電郵"),
    DEVICE: _words(
        f"ip( v [46])?( addr(ess)?)?$|mac addr(ess)?|imei|imsi|vin|(device|cookie) ({_NUMBER})"
        "|(licen[cs]e|number) plate",
        "ip 地址|车牌|車牌|设备号|微信号|qq 号",
    ),
    NATIONAL_ID: _words(
        f"ssn|social security( ({_NUMBER}))?$|(national|citizen|resident|tax|taxpayer) ({_NUMBER})"
        f"|(id|identity) card( ({_NUMBER}))?|passport( ({_NUMBER}))?|nhs ({_NUMBER})|nino|nric"
        f"|national insurance|aadhaa?r|driv(ers?|ing) licen[cs]e|licen[cs]e ({_NUMBER})"
        "|sfzh?|shen fen zheng( hao)?",
        "身[份分][证證]|[证證]件[号號]|护照|護照|社保卡?号|社会保障号|医保卡?号|驾驶证",
    ),
    PHONE: _words(
        f"(home |work |cell |tele |mobile )?phones?( ({_NUMBER}))?|tel|fax|msisdn"
        f"|(mobile|cell|contact|tel) ({_NUMBER})|mobile$|dian hua|shou ji( hao)?",
        "电话|電話|手机|手機|联系方式|聯繫方式|传真",
    ),
    ADDRESS: _words(
        "(home |street )?address(es)?( line)?|addr|street|house (no|number)|zhu zhi|di zhi",
        "住址|地址|门牌|門牌",
    ),
    NAME: _words(
        rf"^names?( \d+| en| cn| zh)?$|^name (of )?(the )?({_WHO}|first|last|full)|surname"
        rf"|(first|last|full|given|family|middle|maiden|fore|nick|legal|real|f|l|{_WHO}) names?"
        "|next of kin|emergency contact|initials|xing ming",
        "姓名|名字|姓氏|^[姓名]$|联系人|聯繫人|用户名|(客户|患者|病人)名",
    ),
    ACCOUNT: _words(
        f"iban|(credit|debit|bank) card( ({_NUMBER}))?$|bank account$"
        f"|(card|cc|account|acct|policy|insurance) ({_NUMBER})",
        "卡[号號]|[账帐賬帳]户?[号號]|保单号",
    ),
    RECORD: _words(
        f"^(id|pid|uid|uuid|guid)$|mrn|({_WHO}|record|chart|case|encounter|visit|admission|hadm"
        f"|stay|claim|accession|specimen) ({_NUMBER})|({_WHO}) code",
        "(病案|病历|病歷|住院|门诊|門診|就诊|档案|学|學|工|患者|病人|客户|用户|会员|员工)[编編]?[号號]"
        "|(患者|病人|客户|用户) id",
    ),
    DATE: _words(
        "dates?|dob|dod|birth (day|date|dt)|date of (birth|death)|date time|time stamp"
        "|(admit|admission|disch|discharge|death|visit) (date|dt)|(admit|disch|death) time|^birth$",
        "日期|生日|出生年月|(出生|入院|出院|死亡|就诊)时间",
    ),
}
# `admission_type_id` has the same ending, so the values must bear these out.
NUMBERED = _words(
    f"({_NUMBER}|uid|serial)$|^id|^(case|record|index|subject|{_WHO})$", "[号號]$|[号號]码"
)
HOUSE_NUMBER = _words("(house|street|flat|apartment) (no|nr|number)", "门牌|門牌")
# A figure about a thing is not the thing: phone_calls, email_count, name_length.
FIGURE = _words(
    r"^(n|num|number|no)\s[a-z]+|count|cnt|length|len|total|sum|mean|avg|rate|ratio|score"
    "|amount|price|cost|charges?|fees?|balance|income|salary|value|calls|minutes|hours|days|months"
    "|years|duration|since|age",
    "次数|数量|金额|费用|时长|天数|年龄|收入|价格",
)
ATTRIBUTE = _words(
    "has|is|type|kind|flag|status|verified|valid|domain|provider|carrier|brand|model|service|plan"
    "|opt|consent|city|state|country|region|province|zip|post code|postal",
    "是否|类型|類型|品牌|型号|归属地",
)

INFECTIOUS = Message("anonymity.red_line.infectious")
PSYCHIATRIC = Message("anonymity.red_line.psychiatric")
GENETIC = Message("anonymity.red_line.genetic")

RED_LINES = {
    INFECTIOUS: _words(
        "hiv( (status|test|result|pos|positive))?|(?<!hearing\\s)(?<!walking\\s)aids|stds|stis?"
        "|std (history|status|tests?|results?|diagnosis)|(has|had|of|any|prior) std|hepatitis"
        "|hep [abc]|hbv|hcv|hbs ag|hpv|syphilis|gonorrh\\w+|chlamydia|herpes|tuberculosis"
        "|tb (history|status|tests?|results?)|malaria|covid|sars|mrsa|cd 4|viral load|infectious"
        "|infections?|communicable|venereal|sexually transmitted",
        "传染|傳染|感染|艾滋|愛滋|[乙丙甲]肝|肝炎|梅毒|淋病|结核|結核|性病(?![史程])(?<![慢急]性病)"
        "|(?<![慢急])性病史|新冠|病毒载量",
    ),
    PSYCHIATRIC: _words(
        "psych|psychiatr\\w+|psycho(sis|tic|logical|therapy)|mental( (health|illness))?|schizo\\w+"
        "|bipolar|(?<!\\bst\\s)depress(ion|ive|ed)|anxiety|ptsd|adhd|ocd|autism|dementia|suicid\\w+"
        "|self harm|anorexia|bulimia|(eating|personality|mood) disorder|addiction|alcoholism"
        "|(substance|drug|alcohol) (abuse|dependence)|anti (depressant|psychotic)s?|phq|gad 7",
        "精神|心理|抑郁|抑鬱|憂鬱|焦虑|焦慮|躁郁|双相|自杀|自殺|自闭|痴呆|吸毒|成瘾",
    ),
    GENETIC: _words(
        "genes?|genetics?|genom\\w+|genotypes?|dna|snps?|rs \\d{3,}|brca|apoe|hla|alleles?"
        "|mutations?|karyotype|haplo(type|group)|chromosom\\w+|hereditary|polygenic|huntingtons?",
        "基因|遗传|遺傳|染色体|染色體|突变|突變",
    ),
}
# Also a standard deviation and total bilirubin, so these count only above yes and no.
ABBREVIATED_INFECTION = _words("std|tb")

COORDINATE = _words("lat|latitude|lon|lng|longitude|gps|coordinates", "经度|纬度|經度|緯度")
QUASI = {
    "age": _words("x?age( (group|band))?|yob|birth year|year of birth|born", "年龄|年齡|出生年"),
    "sex": _words("sex|gender|female|male", "性别|性別"),
    "origin": _words(
        "race|ethnic\\w*|hispanic|^(black|white|asian)$|nationality|citizenship|language|religion"
        "|birth place|place of birth",
        "民族|种族|種族|国籍|國籍|籍贯|籍貫|出生地|宗教",
    ),
    "place": _words(
        "(zip|post|postal) code|zip|postal|city|town|village|county|district|province|^state$"
        "|(home|address|addr) state|region|country|neighbou?rhood|borough|tract|residence"
        "|^(site|hospital|clinic|school)( (id|name|code))?$",
        "邮编|郵編|邮政编码|郵遞區號|省份|^[省市县区]$|城市|区县|地区|地區|乡镇|户籍|居住地",
    ),
    "family": _words(
        "marital( status)?|married|relationship|(family|fam|household) size|children|dependents",
        "婚姻|婚否|子女",
    ),
    "work": _words(
        "occupation|profession|job( title)?|employer|employment|work class"
        "|(emp|employee|work|position|role) title",
        "职业|職業|职务|职称|职位|岗位|工作单位",
    ),
    "education": _words("educ\\w*|edu|^degree$", "学历|學歷|文化程度|教育"),
    "body": _words("^(body )?(height|weight)( (cm|m|in|kg|lbs?))?$", "身高|体重|體重"),
}

DIAGNOSIS = _words(
    "icd\\w*|diag\\w*|dx|diseases?|conditions?|comorbidit\\w+|cause of death|death cause",
    "诊断|診斷|疾病|病种|死因|病史",
)
REMARKS = _words(
    "notes?|comments?|remarks?|history|reason|complaints?|symptoms?|medical|clinical|health",
    "备注|備註|主诉|病历|症状|原因",
)
# Things whose codes look like ICD-10's: cabin B20, postcode district B20.
OTHER_CODE = _words(
    "cabin|seat|room|bed|ward|gate|shelf|bin|zone|sku|product|item|part|model|version|postcode|zip",
    "床|房间|座位|型号|产品",
)
